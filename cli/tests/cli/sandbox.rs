//! A scratch folder to run the binary in.

use std::path::PathBuf;
use std::process::Command;

pub struct Sandbox {
    folder: tempfile::TempDir,
}

pub struct Finished {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    /// `line` is split at spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kernelfleet"));
        command.args(line.split_whitespace()).current_dir(self.folder.path());
        command.env("KERNELFLEET_CACHE_DIR", self.path("cache"));
        command
    }

    pub fn run(&self, line: &str) -> Finished {
        let output = self.command(line).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Finished { status: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    /// Standard output of a command that must succeed.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        let finished = self.run(line);
        assert_eq!(finished.status, 0, "`{line}` failed: {}", finished.stderr);
        finished.stdout
    }

    /// The array that a command prints with `--json`.
    #[track_caller]
    pub fn json_rows(&self, line: &str) -> Vec<serde_json::Value> {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    /// The object that a command prints with `--json`.
    #[track_caller]
    pub fn json_object(&self, line: &str) -> serde_json::Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    /// Asserts exit status 2, with a message that holds each of `parts`.
    #[track_caller]
    pub fn refuses(&self, line: &str, parts: &[&str]) {
        let finished = self.run(line);
        assert_eq!(finished.status, 2, "`{line}`: {}", finished.stderr);
        for part in parts {
            assert!(finished.stderr.contains(part), "`{line}` did not say `{part}`: {}", finished.stderr);
        }
    }
}
