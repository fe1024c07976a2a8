//! Batches on their way to the corpus, kept on disk until the coordinator has acknowledged them.

mod format;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use kernelfleet_proto::{message, v1};

use format::{Unreadable, VERSION};

const LOCK: &str = "lock";
const SET_ASIDE: &str = "set-aside";
const READY: &str = "batch";
const BEING_WRITTEN: &str = "partial";

#[derive(Debug, thiserror::Error)]
pub enum SpoolError {
    #[error("another agent is using the spool {}: each needs its own", .0.display())]
    InUse(PathBuf),
    #[error("{} has spool version {found}, but this kernelfleet reads up to {VERSION}: upgrade it", path.display())]
    NewerVersion { path: PathBuf, found: u32 },
    #[error("cannot use the spool at {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> SpoolError {
    move |cause| SpoolError::Io { path: path.to_owned(), cause }
}

pub struct Spool {
    folder: PathBuf,
    waiting: VecDeque<PathBuf>,
    /// The system releases the lock however the process ends.
    _lock: File,
}

impl Spool {
    /// Creates the folder if need be, and finds what an earlier agent left in it.
    pub fn open(folder: &Path) -> Result<Self, SpoolError> {
        fs::create_dir_all(folder).map_err(at(folder))?;
        let lock = File::create(folder.join(LOCK)).map_err(at(folder))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => SpoolError::InUse(folder.to_owned()),
            TryLockError::Error(cause) => at(folder)(cause),
        })?;
        let mut waiting = VecDeque::new();
        for entry in fs::read_dir(folder).map_err(at(folder))? {
            let path = entry.map_err(at(folder))?.path();
            // A file that was never renamed may still be whole; its checksum will tell.
            if path.extension().is_some_and(|extension| extension == READY || extension == BEING_WRITTEN) {
                waiting.push_back(path);
            }
        }
        Ok(Self { folder: folder.to_owned(), waiting, _lock: lock })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// How many batches have not been acknowledged.
    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// Adds a batch under a random id. When this returns `Ok`, the batch survives a crash or a power cut.
    pub(crate) fn push(&mut self, samples: Vec<v1::Sample>) -> Result<(), SpoolError> {
        let batch_id = uuid::Uuid::new_v4().simple().to_string();
        let path = self.folder.join(&batch_id).with_extension(READY);
        let bytes = format::encode(&message!(v1::ReportBatchRequest { batch_id, samples }));
        let write = || {
            let partial = path.with_extension(BEING_WRITTEN);
            let mut file = File::create_new(&partial)?;
            file.write_all(&bytes)?;
            file.sync_all()?;
            fs::rename(partial, &path)?;
            File::open(&self.folder)?.sync_all()
        };
        write().map_err(at(&path))?;
        self.waiting.push_back(path);
        Ok(())
    }

    /// The next batch to send. Torn files before it are set aside.
    pub(crate) fn front(&mut self) -> Result<Option<v1::ReportBatchRequest>, SpoolError> {
        while let Some(path) = self.waiting.front() {
            match format::decode(&fs::read(path).map_err(at(path))?) {
                Ok(batch) => return Ok(Some(batch)),
                Err(Unreadable::Newer(found)) => return Err(SpoolError::NewerVersion { path: path.clone(), found }),
                Err(Unreadable::Torn) => self.set_front_aside("the file is torn")?,
            }
        }
        Ok(None)
    }

    /// Not synced: a file that comes back after a power cut is sent again, which is harmless.
    pub(crate) fn remove_front(&mut self) -> Result<(), SpoolError> {
        self.waiting.pop_front().map_or(Ok(()), |path| fs::remove_file(&path).map_err(at(&path)))
    }

    /// Keeps a batch that can never be stored, with the reason beside it.
    pub(crate) fn set_front_aside(&mut self, reason: &str) -> Result<(), SpoolError> {
        let Some(path) = self.waiting.pop_front() else { return Ok(()) };
        let folder = self.folder.join(SET_ASIDE);
        let kept = folder.join(path.file_name().unwrap_or_default());
        fs::create_dir_all(&folder)
            .and_then(|()| fs::write(kept.with_extension("txt"), format!("{reason}\n")))
            .and_then(|()| fs::rename(&path, &kept))
            .map_err(at(&kept))?;
        tracing::warn!("set aside {}: {reason}", kept.display());
        Ok(())
    }
}
