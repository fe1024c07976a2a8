//! A store in a local or network folder.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::{Fill, Store, Stored};
use crate::parquet::ParquetBytes;
use crate::{CorpusError, paths};

#[derive(Debug)]
pub(super) struct Folder {
    root: PathBuf,
}

impl Folder {
    pub(super) fn new(root: PathBuf) -> Self {
        Self { root }
    }

    fn stage_and_link(&self, key: &str, fill: Fill<'_>) -> io::Result<Stored> {
        let (target, staging) = (self.root.join(key), self.root.join(paths::STAGING));
        let mut stored = Stored::Already;
        if !target.try_exists()? {
            create_folder(&staging)?;
            // Unlike a plain temporary file, this one gets the umask's permissions, so that other users can query it.
            let mut staged = tempfile::Builder::new().make_in(&staging, |path| File::create_new(path))?;
            let mut writer = BufWriter::new(staged.as_file_mut());
            fill(&mut writer)?;
            writer.flush()?;
            drop(writer);
            staged.as_file().sync_all()?;
            create_folder(target.parent().unwrap_or(&self.root))?;
            match staged.persist_noclobber(&target) {
                Ok(_) => stored = Stored::New,
                Err(failed) if failed.error.kind() == ErrorKind::AlreadyExists => {}
                Err(failed) => return Err(failed.error),
            }
        }
        // Also for an object that was there: its writer may have died before syncing the name.
        target.ancestors().skip(1).take(key.split('/').count()).try_for_each(sync_folder)?;
        Ok(stored)
    }

    fn walk(&self, prefix: &str, keys: &mut Vec<String>) -> io::Result<()> {
        let entries = match fs::read_dir(self.root.join(prefix)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            entries => entries?,
        };
        for entry in entries {
            let entry = entry?;
            let key = format!("{prefix}/{}", entry.file_name().to_string_lossy());
            if entry.file_type()?.is_dir() {
                self.walk(&key, keys)?;
            } else {
                keys.push(key);
            }
        }
        Ok(())
    }

    fn failure(&self, action: &'static str, key: &str) -> impl FnOnce(io::Error) -> CorpusError {
        move |cause| CorpusError::Io { action, place: self.place(key), cause }
    }
}

impl Store for Folder {
    fn create(&self, key: &str, fill: Fill<'_>) -> Result<Stored, CorpusError> {
        self.stage_and_link(key, fill).map_err(self.failure("write", key))
    }

    fn get(&self, key: &str) -> Result<Option<Vec<u8>>, CorpusError> {
        match fs::read(self.root.join(key)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            bytes => bytes.map(Some).map_err(self.failure("read", key)),
        }
    }

    fn get_parquet(&self, key: &str) -> Result<ParquetBytes, CorpusError> {
        File::open(self.root.join(key)).map(ParquetBytes::File).map_err(self.failure("read", key))
    }

    fn list(&self, prefix: &str) -> Result<Vec<String>, CorpusError> {
        let mut keys = Vec::new();
        self.walk(prefix, &mut keys).map_err(self.failure("list", prefix))?;
        keys.sort();
        Ok(keys)
    }

    fn place(&self, key: &str) -> String {
        self.root.join(key).display().to_string()
    }
}

/// Like `create_dir_all`, but each new name is synced into its parent.
fn create_folder(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|_| !path.is_dir()) else { return Ok(()) };
    create_folder(parent)?;
    match fs::create_dir(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => sync_folder(parent),
    }
}

fn sync_folder(path: &Path) -> io::Result<()> {
    // The parent of a bare name is the empty path.
    File::open(path.join("."))?.sync_all()
}
