//! Command packs, with commands in `sh` that misbehave in every way.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::background::Background;
use crate::sandbox::Sandbox;

const OP: &str = "name = 'idle'\ndims = ['n']\nflops = 'n'\nbytes = 'n'\n";

/// Writes the pack `name`. `cases` are the first arms of a `case` on each request; other requests succeed.
pub fn write_pack(sandbox: &Sandbox, name: &str, keys: &str, kernels: &[&str], cases: &str) {
    std::fs::create_dir_all(sandbox.path(name)).unwrap();
    let kernels: String = kernels.iter().map(|kernel| format!("[[kernel]]\nname = '{kernel}'\n")).collect();
    let head = "format = 1\nkind = 'command'\nbackend = 'cpu'\nop = 'op.toml'\ncommand = ['./serve']\nstack = ['sh']";
    sandbox.write(&format!("{name}/pack.toml"), format!("name = '{name}'\n{head}\n{keys}\n{kernels}"));
    sandbox.write(&format!("{name}/op.toml"), OP);
    let script = format!(
        r#"#!/bin/sh
reply() {{ printf '{{"id":%s,"status":"%s"%s}}\n' "$id" "$1" "${{2:+,$2}}"; }}
while read -r request; do
    id=$((id + 1))
    case $request in
    {cases}
    *'"hello"'*) reply ok '"protocol":1,"method":"hot","stack":{{"sh":"1.2","unused":"3"}}' ;;
    *'"time"'*) reply ok '"time_us":7' ;;
    *) reply ok ;;
    esac
done
"#
    );
    sandbox.write(&format!("{name}/serve"), script);
}

/// Each kernel, what it does when it is checked, and the status and detail that it must get.
const FAULTS: [(&str, &str, &str, &str); 12] = [
    ("junk", "echo Loading; reply ok", "failed", "printed `Loading`"),
    ("late_junk", "reply ok; echo Bye", "failed", "printed `Bye`"),
    ("replies_twice", "reply ok; reply ok", "failed", "expected the id"),
    ("floods_lines", "yes", "failed", "printed `y`"),
    ("floods_bytes", "cat /dev/zero", "failed", "not a reply"),
    ("floods_errors", "yes noise | head -n 200000 >&2; echo the end >&2; exit 1", "crash", "noise\nthe end"),
    ("exits", "echo no such tensor >&2; exit 3", "crash", "(exit status: 3). Its standard error ends:\nno such tensor"),
    ("dies_late", "reply ok; kill -s SEGV $$", "crash", "SIGSEGV"),
    ("leaves_a_child", "sleep 600 & exit 4", "crash", "exit status: 4"),
    ("differs", r#"reply wrong '"detail":"y[3] is 0"'"#, "wrong", "y[3] is 0"),
    ("too_large", "reply out_of_memory", "out_of_memory", ""),
    ("unbuildable", r#"reply compile_error '"detail":"line 1"'"#, "compile_error", "line 1"),
];

fn rows(sandbox: &Sandbox, line: &str, status: i32) -> Vec<Value> {
    let finished = sandbox.run(&format!("{line} --json"));
    assert_eq!(finished.status, status, "{}", finished.stderr);
    serde_json::from_str(&finished.stdout).unwrap()
}

#[track_caller]
fn assert_outcome(rows: &[Value], candidate: &str, status: &str, detail: &str) {
    let row = rows.iter().find(|row| row["candidate"] == candidate).unwrap();
    assert!(row["status"] == status && row["detail"].as_str().unwrap_or_default().contains(detail), "{row}");
}

#[test]
fn a_fault_fails_that_candidate_alone() {
    let sandbox = Sandbox::new();
    let sound: Vec<_> = FAULTS.iter().map(|(kernel, ..)| format!("after_{kernel}")).collect();
    let kernels: Vec<_> = FAULTS.iter().zip(&sound).flat_map(|((kernel, ..), sound)| [*kernel, sound]).collect();
    let cases = FAULTS.map(|(kernel, deed, ..)| format!("*'\"{kernel}\"'*) {deed} ;;\n")).concat();
    write_pack(&sandbox, "unruly", "", &kernels, &cases);
    let rows = rows(&sandbox, "bench idle n=1 --pack unruly", 0);
    for ((kernel, _, status, detail), sound) in FAULTS.iter().zip(&sound) {
        assert_outcome(&rows, kernel, status, detail);
        assert_outcome(&rows, sound, "ok", "");
    }
    assert_eq!(
        (&rows[0]["time_us"], &rows[0]["stack"], &rows[0]["method"]),
        (&7.0.into(), &"sh=1.2".into(), &"hot".into())
    );
}

#[test]
fn after_a_hang_or_a_bad_time_the_others_are_set_up_and_checked_again() {
    let sandbox = Sandbox::new();
    let cases = r#"*'"time"'*'"hangs"'*) echo waiting for a lock >&2; sleep 600 ;;
        *'"time"'*'"instant"'*) reply ok '"time_us":0' ;;
        *'"setup"'*) state=staged; reply ok ;;
        *'"check"'*'"sound"'*) state=$state-checked; reply ok ;;
        *'"time"'*'"sound"'*) [ "$state" = staged-checked ] && reply ok '"time_us":7' || reply failed ;;"#;
    write_pack(&sandbox, "slow", "timeout_s = 4", &["sound", "hangs", "instant"], cases);
    let rows = rows(&sandbox, "bench idle n=1 --pack slow", 0);
    assert_outcome(&rows, "hangs", "timeout", "no reply in 4 s. Its standard error ends:\nwaiting for a lock");
    assert_outcome(&rows, "instant", "failed", "must be positive");
    assert_outcome(&rows, "sound", "ok", "");
}

#[test]
fn a_problem_that_cannot_be_set_up_blames_no_kernel_and_spares_the_next() {
    let sandbox = Sandbox::new();
    write_pack(&sandbox, "picky", "checks = [{ n = 1 }, { n = 2 }]", &["one"], r#"*'"n":1'*) exit 9 ;;"#);
    let rows = rows(&sandbox, "pack check picky", 1);
    assert_outcome(&rows, "one", "failed", "setting up: the command died");
    assert_eq!(
        (&rows[0]["passed"], &rows[0]["failed"], &rows[0]["problem"]),
        (&1.into(), &1.into(), &"idle n=1".into())
    );
}

#[test]
fn a_command_that_cannot_greet_is_refused() {
    for (greeting, cause) in [
        (r#"reply ok '"protocol":2'"#, "speaks protocol 2, but this release of kernelfleet speaks 1"),
        (r#"reply ok '"protocol":1,"method":"hot"'"#, "`stack` names `sh`, but the command gave no version"),
        (r#"reply ok '"protocol":1,"method":"a b","stack":{"sh":"1"}'"#, "`method` must be"),
        ("echo No module named torch >&2; exit 1", "No module named torch"),
    ] {
        let sandbox = Sandbox::new();
        write_pack(&sandbox, "rude", "checks = [{ n = 1 }]", &["one"], &format!("*hello*) {greeting} ;;"));
        sandbox.refuses("pack check rude", &["rude", cause]);
    }
    let sandbox = Sandbox::new();
    write_pack(&sandbox, "lost", "checks = [{ n = 1 }]", &["one"], "");
    let manifest = String::from_utf8(sandbox.read("lost/pack.toml")).unwrap();
    sandbox.write("lost/pack.toml", manifest.replace("./serve", "serve"));
    sandbox.refuses("pack check lost", &["cannot start `serve`", "write `./serve`"]);
}

#[test]
fn a_restart_runs_the_files_as_they_were_read_with_no_gpu_in_sight() {
    let sandbox = Sandbox::new();
    let original = sandbox.path("edited/note");
    let cases = format!(
        r#"*'"edits"'*) echo new >note; echo new >'{}'; exit 1 ;;
        *'"reads"'*) reply wrong "\"detail\":\"$(cat note) [${{CUDA_VISIBLE_DEVICES-unset}}]\"" ;;"#,
        original.display()
    );
    write_pack(&sandbox, "edited", "checks = [{ n = 1 }]", &["edits", "reads"], &cases);
    sandbox.write("edited/note", "old");
    assert_outcome(&rows(&sandbox, "pack check edited", 1), "reads", "wrong", "old []");
    assert_eq!(sandbox.read("edited/note"), b"new\n");
}

/// Signals a `run` whose command hangs. The command, its child and its files must go.
fn signal_while_stuck(signal: &str) {
    let sandbox = Sandbox::new();
    let pipe = sandbox.path("pipe");
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let cases = format!(r#"*'"check"'*) exec 3>'{}'; trap '' TERM HUP; sleep 600 & pwd >&3; wait ;;"#, pipe.display());
    write_pack(&sandbox, "stuck", "problems = [{ dims = { n = [1] } }]\ntimeout_s = 600", &["one"], &cases);
    // `cat` ends when the last process that holds the pipe does.
    let mut watch = Command::new("cat");
    watch.arg(&pipe);
    let mut watcher = Background::start(watch);
    let mut agent = Background::start(sandbox.command("run --pack stuck --budget 10m"));
    let copy = format!("/{}", watcher.wait_for("/"));
    assert!(Path::new(&copy).join("serve").exists());
    agent.signal(signal);
    watcher.exits_with(0);
    if signal == "INT" {
        agent.exits_with(1);
        assert!(agent.said.contains("interrupted before any problem was done"), "{}", agent.said);
    }
    assert!(!Path::new(&copy).exists());
}

#[test]
fn nothing_outlives_a_killed_agent() {
    signal_while_stuck("KILL");
}

#[test]
fn an_interrupt_ends_a_hung_command_and_blames_no_candidate() {
    signal_while_stuck("INT");
}
