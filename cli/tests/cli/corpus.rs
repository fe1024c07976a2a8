use serde_json::json;

use crate::sandbox::Sandbox;
use crate::synthetic;

const TABLE: &str = "device,m,n,k,time_us,unit,node,stack,campaign,candidate,revision,measured_at
NVIDIA H100 80GB HBM3,1,1,1,1,u1,n1,s1,c1,k1,r1,2026-01-01
h100_sxm,2,1,1,1,u2,n1,s2,c1,k2,r1,2026-01-02
other,3,1,1,1,u3,n2,s2,c2,k2,r2,2026-01-03
other,4,1,1,1,u3,n2,s1,c1,k1,r2,
";

fn imported() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("table.csv", TABLE);
    sandbox.ok("import table.csv --corpus c --op matmul");
    sandbox
}

/// The `m` of each sample that is not excluded.
fn left(sandbox: &Sandbox) -> Vec<u64> {
    sandbox.json_rows("corpus export --corpus c --op matmul").iter().map(|row| row["m"].as_u64().unwrap()).collect()
}

#[test]
fn each_option_excludes_its_samples_until_undone() {
    let sandbox = imported();
    let cases: [(&str, &[u64]); 11] = [
        ("--unit u1 --unit u2", &[3, 4]),
        ("--node n2", &[1, 2]),
        ("--device h100_sxm", &[3, 4]),
        ("--stack s2", &[1, 4]),
        ("--campaign c2", &[1, 2, 4]),
        ("--candidate k1", &[2, 3]),
        ("--revision r2 --stack s1", &[1, 2, 3]),
        ("--op matmul", &[]),
        ("--since 2026-01-02", &[1, 4]),
        ("--until 2026-01-02", &[2, 3, 4]),
        ("--since 2026-01-02 --until 2026-01-03", &[1, 3, 4]),
    ];
    for (options, expected) in cases {
        let made = sandbox.json_object(&format!("corpus exclude --corpus c {options} --reason bad"));
        assert_eq!((left(&sandbox).as_slice(), &made["samples"]), (expected, &json!(4 - expected.len())), "{options}");
        sandbox.ok(&format!("corpus exclude --corpus c --undo {}", made["id"]));
    }
    assert_eq!(left(&sandbox), [1, 2, 3, 4]);
    let listed = sandbox.json_rows("corpus exclude --corpus c --list");
    assert!(listed.len() == cases.len() && listed.iter().all(|row| row["undone"] == true && row["reason"] == "bad"));
}

#[test]
fn a_dry_run_or_a_slip_stores_nothing() {
    let sandbox = imported();
    assert!(sandbox.ok("corpus exclude --corpus c --unit u3 --dry-run").contains("samples that match: 2"));
    sandbox.refuses("corpus exclude --corpus c --unit u9 --reason r", &["no sample has unit `u9`"]);
    sandbox.refuses("corpus exclude --corpus c --reason r", &["names nothing"]);
    sandbox.refuses("corpus exclude --corpus c --unit u3", &["--reason"]);
    sandbox.refuses("corpus exclude --corpus c --since 2026-02-01 --until 2026-01-01 --reason r", &["ends before"]);
    sandbox.refuses("corpus exclude --corpus c --undo 1", &["none has the id 1"]);
    sandbox.refuses("corpus exclude --corpus c --undo 1 --unit u3", &["cannot be used with"]);
    assert!(!sandbox.path("c/logs").exists());
}

#[test]
fn stats_count_the_excluded_and_saying_it_twice_needs_one_undo() {
    let sandbox = imported();
    for expected in ["stored exclusion 1", "exclusion 1 says the same"] {
        assert!(sandbox.ok("corpus exclude --corpus c --unit u1 --reason fan").contains(expected));
    }
    let h100 = sandbox.json_rows("corpus stats --corpus c").remove(0);
    assert_eq!([&h100["samples"], &h100["excluded"], &h100["stacks"]], [&json!(1), &json!(1), &json!(["s2"])]);
    let listed = sandbox.ok("corpus exclude --corpus c --list");
    assert!(["in force", "unit `u1`", "fan"].iter().all(|part| listed.contains(part)), "{listed}");
}

#[test]
fn training_gives_the_same_bytes_after_compaction_damage_and_an_undone_exclusion() {
    let (sandbox, rows) = (synthetic::empty(), synthetic::sweep());
    let train = || {
        let finished = sandbox.run("train --corpus c --out w --holdout 0.1");
        assert_eq!(finished.status, 0, "{}", finished.stderr);
        (sandbox.read("w"), finished.stderr)
    };
    for part in rows.chunks(rows.len().div_ceil(5)) {
        sandbox.import("c", part);
        sandbox.import("never-compacted", part);
        if !std::ptr::eq(part.last().unwrap(), rows.last().unwrap()) {
            assert_eq!(sandbox.json_object("corpus compact --corpus c")["batches_copied"], 1);
        }
    }
    sandbox.ok("train --corpus never-compacted --out before --holdout 0.1");
    assert!(train().0 == sandbox.read("before"));

    sandbox.ok(&format!("corpus exclude --corpus c --device {} --reason r", rows[0].device));
    let (weights, said) = train();
    assert!(weights != sandbox.read("before") && said.contains("excluded samples in the corpus"), "{said}");
    sandbox.ok("corpus exclude --corpus c --undo 1");

    assert!(sandbox.ok("corpus verify --corpus c").contains("snapshots: 4, records: "));
    let snapshot = std::fs::read_dir(sandbox.path("c/snapshots")).unwrap().next().unwrap().unwrap().path();
    std::fs::write(&snapshot, "torn").unwrap();
    let (weights, said) = train();
    assert!(weights == sandbox.read("before") && said.contains("reading its batches instead"), "{said}");
    let verified = sandbox.run("corpus verify --corpus c");
    assert!(verified.status == 1 && verified.stdout.contains(snapshot.file_name().unwrap().to_str().unwrap()));
}
