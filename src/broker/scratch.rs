//! The temporary folder that a private broker lives in.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::error::{Context, Error, Result};

/// RabbitMQ's scripts put paths into shell commands and file patterns without quoting them.
fn is_plain(path: &Path) -> bool {
    path.to_string_lossy().chars().all(|letter| letter.is_ascii_alphanumeric() || "/._-+".contains(letter))
}

/// In memory a sync costs nothing, so persistence would look free.
#[cfg(target_os = "linux")]
fn is_in_memory(path: &Path) -> bool {
    const TMPFS_AND_RAMFS: [u32; 2] = [0x0102_1994, 0x8584_58F6];
    rustix::fs::statfs(path).is_ok_and(|system| TMPFS_AND_RAMFS.contains(&(system.f_type as u32)))
}

#[cfg(not(target_os = "linux"))]
fn is_in_memory(_: &Path) -> bool {
    false
}

fn private_folder(parent: &Path) -> std::io::Result<TempDir> {
    tempfile::Builder::new().prefix("queuecost-").permissions(Permissions::from_mode(0o700)).tempdir_in(parent)
}

pub struct Scratch {
    /// A path that RabbitMQ can take.
    pub path: PathBuf,
    /// What to remove afterwards: the folder, and another that holds a link to it if its own path is not plain.
    pub folders: Vec<TempDir>,
}

impl Scratch {
    /// Under `TMPDIR`, unless that is not on a disk.
    pub fn create() -> Result<Self> {
        let parents = [Some(std::env::temp_dir()), Some("/var/tmp".into()), dirs::cache_dir()];
        let created = match parents.into_iter().flatten().find(|parent| !is_in_memory(parent)) {
            Some(parent) => Self::under(&parent).cannot(format!("create a temporary folder in {}", parent.display())),
            None => Err(Error::run("every temporary folder is in memory, where persistence would look free")),
        };
        created.map_err(|error| error.help("set TMPDIR to a folder on a disk"))
    }

    fn under(parent: &Path) -> std::io::Result<Self> {
        let folder = private_folder(&std::path::absolute(parent)?)?;
        if is_plain(folder.path()) {
            return Ok(Self { path: folder.path().to_owned(), folders: vec![folder] });
        }
        let holder = private_folder(Path::new("/tmp"))?;
        let path = holder.path().join("broker");
        std::os::unix::fs::symlink(folder.path(), &path)?;
        Ok(Self { path, folders: vec![folder, holder] })
    }
}
