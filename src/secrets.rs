//! Keeps secrets out of every output: those in a URL, and those in a setting of any name.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;
use serde_json::Value;

const HIDDEN: &str = "(hidden)";

/// Covers every key that carries one in the schemas of RabbitMQ and its plugins, up to 4.3.
static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| {
    let names = r"(^|[^y])pass(word|wd|phrase)?([^a-z_]|_hash\b|$)|secret|token|cookie|psk|(api|access|private).?key|signing_keys";
    Regex::new(&format!("(?i){names}")).expect("the pattern is valid")
});

/// Whether a key, or a line that sets one, may carry a secret.
pub fn is_secret(name: &str) -> bool {
    SECRET_NAME.is_match(name)
}

/// The scheme, the user's part and the rest. The split is at the last `@`, so that a password
/// with a raw `@`, `/` or `#` can never be mistaken for a host or a path and be printed.
pub fn split_url(url: &str) -> (&str, Option<&str>, &str) {
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + 3));
    rest.rsplit_once('@').map_or((scheme, None, rest), |(user, rest)| (scheme, Some(user), rest))
}

/// The URL as it may be shown or saved: with no password, and no query but the parameters that we take.
pub fn without_password(url: &str) -> String {
    let (scheme, user, rest) = split_url(url);
    let user = user.map(|user| format!("{}@", user.split(':').next().unwrap_or_default())).unwrap_or_default();
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let harmless = |pair: &&str| pair.starts_with("heartbeat=") || pair.starts_with("auth_mechanism=");
    format!("{scheme}{user}{place}?{}", query.split('&').filter(harmless).join("&")).trim_end_matches('?').to_owned()
}

/// A setting's value as it may be shown or saved. It may itself be a table that sets others.
pub fn shown(key: &str, value: &str) -> String {
    match value {
        _ if is_secret(key) || (value.contains('{') && is_secret(value)) => HIDDEN.to_owned(),
        _ if value.contains("://") => without_password(value),
        _ => value.to_owned(),
    }
}

/// A command-line argument as it may be shown or saved.
pub fn shown_argument(argument: &str) -> String {
    let assignment = argument.strip_prefix("--set=").or(argument.strip_prefix("--sweep=")).unwrap_or(argument);
    match assignment.split_once('=').filter(|(key, _)| !key.contains("://")) {
        Some((key, value)) => format!("{}{}", &argument[..argument.len() - value.len()], shown(key, value)),
        None => shown("", argument),
    }
}

/// Hides the secrets in a scenario's settings. Only its free-form tables can hold any.
pub fn hide(settings: &mut Value) {
    fn walk(key: &str, value: &mut Value) {
        match value {
            Value::Object(table) => table.iter_mut().for_each(|(name, value)| walk(&format!("{key}.{name}"), value)),
            Value::String(text) => *text = shown(key, text),
            _ if is_secret(key) => *value = HIDDEN.into(),
            _ => {}
        }
    }
    for table in ["/broker/config", "/queues/arguments", "/queues/policy"] {
        settings.pointer_mut(table).into_iter().for_each(|table| walk("", table));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_is_hidden_whichever_setting_carries_it() {
        let mut settings = json!({ "broker": { "config": {
            "ssl_options": { "password": "s3cret", "key": { "RSAPrivateKey": "s3cret" }, "bypass_pem_cache": true },
            "auth_ldap.dn_lookup_bind.password": 53_370_537,
            "management.oauth_client_secret": "s3cret",
            "anonymous_login_pass": "s3cret",
            "definitions.https.url": "https://me:s3cret@host/definitions.json?signature=s3cret",
            "password_hashing_module": "rabbit_password_hashing_sha512",
        }}});
        hide(&mut settings);
        let text = settings.to_string();
        assert!(!text.contains("s3cret") && !text.contains("53370537"), "{text}");
        assert!(
            ["me@host/definitions.json", "sha512", "cache\":true"].iter().all(|kept| text.contains(kept)),
            "{text}"
        );
    }

    #[test]
    fn arguments_keep_all_but_their_secrets() {
        for (typed, saved) in [
            ("--url=amqp://me:p@ss=@host?heartbeat=5", "--url=amqp://me@host?heartbeat=5"),
            ("http://me:secret@host", "http://me@host"),
            ("--set=broker.config.ssl_options.password=a=b", "--set=broker.config.ssl_options.password=(hidden)"),
            ("broker.config={ssl_options.password='x'}", "broker.config=(hidden)"),
            ("load.rate=5", "load.rate=5"),
        ] {
            assert_eq!(shown_argument(typed), saved);
        }
    }
}
