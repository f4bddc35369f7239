//! What is wrong with one key, before it is known where that key was set.

#[derive(Debug, Clone)]
pub struct Fault {
    pub key: String,
    pub message: String,
    pub help: Option<String>,
}

impl Fault {
    pub fn new(key: &str, message: impl Into<String>) -> Self {
        Self { key: key.to_owned(), message: message.into(), help: None }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Fault {}

/// Fails on a key, with a formatted message, if the condition holds.
macro_rules! refuse {
    ($wrong:expr, $key:expr, $($message:tt)+) => {
        if $wrong {
            return Err(Fault::new(&$key, format!($($message)+)));
        }
    };
}
pub(super) use refuse;
