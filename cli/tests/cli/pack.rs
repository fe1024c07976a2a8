//! `pack new`, `pack check` and `pack list`. Running what `pack new` writes needs other tools: see tests/outside.

use crate::pack_commands::write_pack;
use crate::sandbox::Sandbox;

fn statuses(json: &str) -> Vec<String> {
    let rows: Vec<serde_json::Value> = serde_json::from_str(json).unwrap();
    let show = |row: &serde_json::Value| format!("{} {} {}", row["candidate"], row["status"], row["passed"]);
    rows.iter().map(|row| show(row).replace('"', "")).collect()
}

#[test]
fn new_names_the_pack_after_its_folder_and_never_overwrites() {
    let sandbox = Sandbox::new();
    for (folder, kind, name) in
        [("a/fast-ops", "cuda", "fast_ops"), ("3\"d", "python", "pack_3_d"), ("é", "rust", "my_pack")]
    {
        sandbox.ok(&format!("pack new {folder} --kind {kind}"));
        let pack = kernelfleet_kernels::Pack::load(sandbox.path(folder)).unwrap();
        assert_eq!(pack.name(), name);
        assert!(pack.candidate_names().all(|candidate| candidate.starts_with(name)));
    }
    sandbox.write("a/fast-ops/scale.cu", "mine");
    sandbox.refuses("pack new a/fast-ops", &["a/fast-ops is not empty"]);
    sandbox.refuses("pack new a/fast-ops/scale.cu", &["scale.cu"]);
    assert_eq!(sandbox.read("a/fast-ops/scale.cu"), b"mine");
}

#[test]
fn check_fails_for_a_candidate_that_no_check_reaches() {
    let sandbox = Sandbox::new();
    let kernels = "[[kernel]]\nname = 'large'\nconstraints = ['n > 100']\n\
                   [[kernel]]\nname = 'roomy'\nconstraints = ['memory_gb > 1000000']";
    write_pack(&sandbox, "gaps", &format!("checks = [{{ n = 1 }}, {{ n = 2 }}]\n{kernels}"), &["any"], "");
    let finished = sandbox.run("pack check gaps --json");
    assert_eq!(statuses(&finished.stdout), ["any ok 2", "large unreached 0", "roomy unsupported 0"]);
    assert!(finished.status == 1 && finished.stderr.contains("no check reaches 1 of"), "{}", finished.stderr);

    sandbox.write("shapes.csv", "n\n5\n");
    assert_eq!(
        statuses(&sandbox.ok("pack check gaps --shapes shapes.csv --json"))[..2],
        ["any ok 1", "large unreached 0"]
    );
}

#[test]
fn without_checks_it_takes_the_smallest_problems_that_reach_every_candidate() {
    let sandbox = Sandbox::new();
    let keys =
        "problems = [{ dims = { n = [1, 2, 3, 4, 500, 600] } }]\n[[kernel]]\nname = 'large'\nconstraints = ['n > 100']";
    write_pack(&sandbox, "drawn", keys, &["any"], r#"*'"n":4}'* | *'"n":600}'*) exit 1 ;;"#);
    assert_eq!(statuses(&sandbox.ok("pack check drawn --json")), ["any ok 4", "large ok 1"]);
}

#[test]
fn check_shows_a_shared_cause_once() {
    let sandbox = Sandbox::new();
    write_pack(
        &sandbox,
        "typo",
        "checks = [{ n = 1 }]",
        &["a", "b"],
        r#"*check*) reply wrong '"detail":"off\u001b"' ;;"#,
    );
    let finished = sandbox.run("pack check typo");
    assert!(finished.stdout.ends_with("\na (and 1 more) on idle n=1:\n  off\\u{1b}\n"), "{}", finished.stdout);
    assert!(finished.status == 1 && finished.stderr.contains("2 of 2 candidates failed"), "{}", finished.stderr);
}

#[test]
fn check_refuses_what_it_cannot_check() {
    let sandbox = Sandbox::new();
    write_pack(&sandbox, "bare", "", &["one"], "");
    sandbox.write("shapes.csv", "n\nmany\n");
    sandbox.refuses("pack check bare", &["bare has no problems to check"]);
    sandbox.refuses("pack check bare --shapes shapes.csv", &["shapes.csv", "many"]);
    sandbox.refuses("pack check bare --arch sm_90", &["bare is a command pack"]);
    sandbox.refuses("pack check cuda_matmul --backend cpu", &["cuda_matmul cannot run on"]);
    sandbox.refuses("pack check absent", &["`absent` is neither a folder nor a built-in pack"]);
    sandbox.refuses("pack check .", &["not a pack"]);
}

#[test]
fn a_listed_pack_can_be_checked_by_name() {
    let sandbox = Sandbox::new();
    let listed = sandbox.json_rows("pack list");
    let pack = listed.iter().find(|pack| pack["name"] == "cpu_matmul").unwrap();
    assert_eq!((&pack["op"], &pack["backends"]), (&"matmul".into(), &["cpu"].into()));
    sandbox.write("shapes.csv", "m,n,k,dtype\n3,37,5,f32\n");
    let statuses = statuses(&sandbox.ok("pack check cpu_matmul --shapes shapes.csv --json"));
    assert_eq!(pack["candidates"], statuses.len());
    assert!(statuses.contains(&"cpu_gemm ok 1".to_owned()), "{statuses:?}");
}
