//! Commands that keep running while a test watches their output.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

/// Only turns a hang into a failure; no test waits for it.
const PATIENCE: Duration = Duration::from_secs(120);

/// Killed when dropped.
pub struct Background {
    child: Child,
    lines: Receiver<String>,
    /// Standard output and standard error so far.
    pub said: String,
}

impl Background {
    pub fn start(mut command: Command) -> Self {
        let (reader, writer) = std::io::pipe().unwrap();
        let child = command.stdout(writer.try_clone().unwrap()).stderr(writer).process_group(0).spawn().unwrap();
        let (sender, lines) = channel();
        let mut read = BufReader::new(reader).lines().map_while(Result::ok);
        std::thread::spawn(move || read.try_for_each(|line| sender.send(line)));
        Self { child, lines, said: String::new() }
    }

    /// The rest of the next line that holds `text`.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> String {
        while let Some(line) = self.next_line() {
            if let Some((_, rest)) = line.split_once(text) {
                return rest.to_owned();
            }
        }
        panic!("it ended without saying `{text}`:\n{}", self.said);
    }

    /// To the whole process group, as a terminal sends Ctrl-C.
    pub fn signal(&self, name: &str) {
        let script = format!("kill -s {name} -- -{}", self.child.id());
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
    }

    #[track_caller]
    pub fn exits_with(&mut self, status: i32) {
        while self.next_line().is_some() {}
        assert_eq!(self.child.wait().unwrap().code(), Some(status), "{}", self.said);
    }

    #[track_caller]
    fn next_line(&mut self) -> Option<String> {
        let line = self.lines.recv_timeout(PATIENCE);
        assert_ne!(line, Err(RecvTimeoutError::Timeout), "it hangs:\n{}", self.said);
        line.ok().inspect(|line| self.said += &format!("{line}\n"))
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
