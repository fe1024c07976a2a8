//! `doctor`, with any GPU hidden.

use serde_json::Value;

use crate::background::Background;
use crate::sandbox::Sandbox;

/// The exit status and the checks.
fn doctor(sandbox: &Sandbox, arguments: &str) -> (i32, Vec<Value>) {
    let output =
        sandbox.command(&format!("doctor --json {arguments}")).env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
    (output.status.code().unwrap(), serde_json::from_slice(&output.stdout).unwrap())
}

fn statuses<'a>(checks: &'a [Value], names: &[&str]) -> Vec<&'a Value> {
    names.iter().map(|name| &checks.iter().find(|it| it["check"] == *name).unwrap()["status"]).collect()
}

#[test]
fn a_missing_gpu_has_a_fix_and_fails_only_when_one_is_asked_for() {
    let sandbox = Sandbox::new();
    for (arguments, exit_status, gpu) in [("", 0, "missing"), ("--backend cuda", 1, "failed")] {
        let (status, checks) = doctor(&sandbox, arguments);
        assert_eq!(status, exit_status);
        assert_eq!(statuses(&checks, &["cpu", "gpu"]), ["ok", gpu]);
        assert!(
            checks.iter().all(|it| it["detail"] != "" && (it["status"] == "ok") == (it["fix"] == "")),
            "{checks:?}"
        );
    }
    assert!(sandbox.ok("doctor --backend cpu").ends_with("Ready to measure on the CPU.\n"));
}

#[test]
fn what_the_user_names_must_work() {
    let sandbox = Sandbox::new();
    let mut coordinator = Background::start(sandbox.command("coordinator --listen 127.0.0.1:0 --corpus corpus"));
    let named = format!("--coordinator {} --corpus corpus", coordinator.wait_for("listening on "));
    let (status, checks) = doctor(&sandbox, &named);
    assert!(status == 0 && statuses(&checks, &["coordinator", "corpus"]) == ["ok"; 2], "{checks:?}");

    // A coordinator that cannot read its corpus is of no use, although it is there.
    std::fs::create_dir(sandbox.path("corpus/catalog")).unwrap();
    sandbox.write("corpus/catalog/0000000000.json", "torn");
    std::fs::create_dir_all(sandbox.path("corpus/logs/campaigns")).unwrap();
    sandbox.write("corpus/logs/campaigns/0000000000.json", "torn");
    let (status, checks) = doctor(&sandbox, &format!("{named} --pack absent"));
    assert!(status == 1 && statuses(&checks, &["coordinator", "corpus", "pack"]) == ["failed"; 3], "{checks:?}");
}
