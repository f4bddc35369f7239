//! The text of a scenario: finding it, and pointing at a line of it.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use toml::de::{DeTable, DeValue};

use super::bundled;
use crate::error::{Error, Result};
use crate::secrets;

const LARGEST_SCENARIO_BYTES: u64 = 1 << 20;

#[derive(Debug, Clone)]
pub struct Source {
    pub path: PathBuf,
    pub text: String,
}

/// Reads a text file, in the encoding that its byte order mark names or else UTF-8.
pub fn read_text(path: &Path, limit_bytes: u64) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit_bytes + 1).read_to_end(&mut bytes))
        .map_err(|cause| Error::input(format!("cannot read {}: {cause}", path.display())))?;
    if bytes.len() as u64 > limit_bytes {
        return Err(Error::input(format!("{} is larger than the limit of {} MiB", path.display(), limit_bytes >> 20)));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(Error::input(format!("{} is not UTF-8 text", path.display())).help("save it as UTF-8")),
    }
}

impl Source {
    /// A file, or else the bundled scenario of that name.
    pub fn find(name: &str) -> Result<Self> {
        let path = Path::new(name);
        let is_path = (path.exists() && !path.is_dir()) || name.contains('/') || name.ends_with(".toml");
        if is_path {
            let text = read_text(path, LARGEST_SCENARIO_BYTES)?;
            if text.trim().is_empty() {
                return Err(Error::input(format!("{name} is empty"))
                    .help("`queuecost scenarios shards-32` prints one to start from"));
            }
            return Ok(Self { path: path.to_owned(), text });
        }
        Self::bundled(name)
    }

    pub fn bundled(name: &str) -> Result<Self> {
        Ok(Self { path: format!("{name}.toml").into(), text: bundled::text(name)?.to_owned() })
    }

    pub fn table(&self) -> Result<toml::Table> {
        self.text.parse().map_err(|error: toml::de::Error| self.error_at(error.span(), error.message()))
    }

    /// An error that shows the line where `key` is set.
    pub fn error_at_key(&self, key: &str, message: &str) -> Error {
        let root = DeTable::parse(&self.text).ok().map(|table| DeValue::Table(table.into_inner()));
        self.error_at(root.and_then(|root| locate(&root, key)), message)
    }

    fn error_at(&self, span: Option<Range<usize>>, message: &str) -> Error {
        let path = self.path.display();
        let Some(span) = span else {
            return Error::input(format!("{path}: {message}"));
        };
        let line = self.text.as_bytes()[..span.start.min(self.text.len())].split(|byte| *byte == b'\n').count();
        let error = Error::input(format!("{path}:{line}: {message}"));
        let lines = self.text.get(span.clone()).map_or(1, |it| it.lines().count().max(1));
        let mut quoted = self.text.lines().skip(line - 1).take(lines);
        if quoted.any(|text| secrets::is_secret(text) || text.contains("://")) {
            return error;
        }
        let snippet = Snippet::source(&self.text).annotation(AnnotationKind::Primary.span(span));
        Error { excerpt: Some(Renderer::plain().render(&[Group::with_level(Level::ERROR).element(snippet)])), ..error }
    }
}

/// The span of as much of a dotted key as the file holds. Keys may hold dots of their own.
fn locate(value: &DeValue, key: &str) -> Option<Range<usize>> {
    let children: Vec<_> = match value {
        DeValue::Table(table) => {
            table.iter().map(|(name, value)| (name.get_ref().to_string(), name.span(), value)).collect()
        }
        DeValue::Array(items) => {
            items.iter().enumerate().map(|(index, value)| (index.to_string(), value.span(), value)).collect()
        }
        _ => return None,
    };
    children.into_iter().find_map(|(name, span, child)| match key.strip_prefix(&name)? {
        "" => Some(span),
        rest => locate(child.get_ref(), rest.strip_prefix('.')?).or(Some(span)),
    })
}
