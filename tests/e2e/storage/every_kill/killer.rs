//! Kills a process just before a chosen one of its file operations.

use std::{
    fs,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::Command,
};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::harness::{Process, Run, tool};

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/storage/every_kill/kill_at.c");

/// An operation and a part of its path.
pub type Landmark = (&'static str, &'static str);

/// Plays `round` with a kill at the first file operation, then at the second, and so on until one
/// runs to its end. Each of `landmarks` must be among those operations, and gets its kill.
pub fn at_each_operation(landmarks: &[Landmark], round: impl FnMut(&Killer)) {
    play(landmarks, None, round);
}

/// The same up to the operation `last`, for work that goes on after what is being tested.
pub fn at_each_operation_until(last: Landmark, landmarks: &[Landmark], round: impl FnMut(&Killer)) {
    play(&[landmarks, &[last]].concat(), Some(last), round);
}

fn play(landmarks: &[Landmark], last: Option<Landmark>, mut round: impl FnMut(&Killer)) {
    let is_at = |report: &str, (operation, path): Landmark| {
        report.starts_with(operation) && report.contains(path)
    };
    let dir = TempDir::new().unwrap();
    let program = dir.path().join("kill_at");
    tool("cc").args(["-O", "-o"]).arg(&program).arg(SOURCE).run().ok();
    let mut reports = Vec::new();
    loop {
        let killer = Killer::new(&program, reports.len() + 1, "*");
        round(&killer);
        let Some(report) = killer.report() else { break };
        let was_last = last.is_some_and(|last| is_at(&report, last));
        reports.push(report);
        if was_last {
            break;
        }
    }
    // sled's threads do not write equally often in each round, so counting can step over one.
    for landmark @ (operation, path) in landmarks {
        if !reports.iter().any(|report| is_at(report, *landmark)) {
            let killer = Killer::new(&program, 1, &format!("{operation} *{path}*"));
            round(&killer);
            assert!(killer.has_struck(), "no kill came before {landmark:?}: {reports:#?}");
        }
    }
    println!("killed at each of {} operations", reports.len());
}

pub struct Killer {
    program: PathBuf,
    dir: TempDir,
    number: usize,
    pattern: String,
}

impl Killer {
    /// It strikes at that number of the operations that match `pattern`.
    fn new(program: &Path, number: usize, pattern: &str) -> Self {
        let dir = TempDir::new().unwrap();
        Self { program: program.into(), dir, number, pattern: pattern.into() }
    }

    /// The same command under the killer, which does nothing until it is armed.
    pub fn watch(&self, command: Command) -> Command {
        let mut watched = tool(&self.program);
        let dir = command.get_current_dir().unwrap();
        watched.arg(self.file("plan")).arg(self.file("report")).arg(dir.canonicalize().unwrap());
        watched.arg(&self.pattern);
        watched.args(command.get_args().skip_while(|word| *word != "--").skip(1));
        watched.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        watched.current_dir(dir);
        watched
    }

    /// Counts operations from now on.
    pub fn arm(&self) {
        self.arm_at(Path::new(""));
    }

    /// Counts operations from when a path with this ending is next opened.
    pub fn arm_at(&self, path: &Path) {
        fs::write(self.file("plan"), format!("{} {}", self.number, path.display())).unwrap();
    }

    pub fn has_struck(&self) -> bool {
        self.report().is_some()
    }

    /// Waits for the process, which must have died of the kill if there was one, and else succeed.
    #[track_caller]
    pub fn confirm(&self, process: &Process) {
        let status = process.wait();
        match self.report() {
            Some(report) => {
                println!("kill {} came before: {report}", self.number);
                assert_eq!(status.signal(), Some(Signal::KILL.as_raw()));
            }
            None => assert!(status.success(), "{status}"),
        }
    }

    fn report(&self) -> Option<String> {
        fs::read_to_string(self.file("report")).ok()
    }

    fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }
}
