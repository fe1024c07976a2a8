//! `replay`, from a table to weights.

use crate::sandbox::Sandbox;
use crate::synthetic::{empty, number, sweep, table};

const REPLAY: &str = "replay times.csv --op scan.toml --devices devices.csv";

/// The table has 576 rows.
fn recorded() -> Sandbox {
    let sandbox = empty();
    sandbox.write("times.csv", table(&sweep()));
    sandbox
}

#[test]
fn a_third_of_the_rows_train_weights_that_pick_well() {
    let sandbox = recorded();
    let summary = sandbox.json_object(&format!("{REPLAY} --share 0.33 --corpus part"));
    assert_eq!([number(&summary, "rows"), number(&summary, "table_rows")], [190.0, 576.0]);
    assert!(number(&summary, "chosen_rows") > 95.0, "{summary}");
    assert_eq!(sandbox.ok("corpus export --corpus part --op scan").lines().count(), 1 + 190);
    sandbox.ok("train --corpus part --out weights");
    for (problem, winner) in [("rows=100 cols=100", "lean"), ("rows=6000 cols=1500", "wide")] {
        assert_eq!(sandbox.pick(&format!("weights --device large {problem}"))["candidate"], winner);
    }
    // Only --devices gives this name.
    assert!(sandbox.ok("weights inspect weights --json").contains("Small Card rev B"));
}

#[test]
fn the_seed_fixes_the_rows_and_a_second_replay_adds_nothing() {
    let sandbox = recorded();
    let replay = |arguments: &str| sandbox.json_object(&format!("{REPLAY} --share 0.2 --corpus part {arguments}"));
    let (first, again, other) = (replay("--seed 1"), replay("--seed 1"), replay("--seed 2"));
    assert_eq!([&first["added"], &again["added"], &other["added"]], [true, false, true]);
    assert_eq!(first["batch"], again["batch"]);
}

#[test]
fn chance_takes_whole_problems_and_both_strategies_keep_to_a_budget_of_time() {
    let sandbox = recorded();
    let whole: f64 = sweep().iter().filter_map(|row| row.time_us).sum();
    for strategy in ["guided", "random"] {
        sandbox.ok(&format!("{REPLAY} --share 0.2 --cost time --strategy {strategy} --corpus {strategy}"));
        let rows = sandbox.json_rows(&format!("corpus export --corpus {strategy} --op scan"));
        let share = rows.iter().map(|row| number(row, "time_us")).sum::<f64>() / whole;
        assert!((0.15..=0.2).contains(&share), "{strategy}: {share}");
    }
    let summary = sandbox.json_object(&format!("{REPLAY} --share 0.1 --strategy random --corpus rows"));
    assert_eq!(number(&summary, "audit_rows"), 19.0 * 3.0);
}

#[test]
fn refuses_bad_input_and_writes_nothing() {
    let sandbox = recorded();
    for rest in ["--cost rows", "--cost time", "--strategy random"] {
        let line = format!("{REPLAY} --share 0.0001 --corpus part {rest}");
        sandbox.refuses(&line, &["too small to start", "at least 6 measurements", "--share"]);
    }
    for share in ["0", "-0.1", "1.5", "NaN", "10%"] {
        sandbox.refuses(&format!("{REPLAY} --share {share} --corpus part"), &["above 0 and at most 1"]);
    }
    for (contents, complaint) in
        [("device,rows,time_us\nsmall,4,2.5\n", "`cols`"), ("device,rows,cols,time_us\n", "no rows")]
    {
        sandbox.write("times.csv", contents);
        sandbox.refuses(&format!("{REPLAY} --share 0.5 --corpus part"), &["times.csv", complaint]);
    }
    assert!(!sandbox.path("part").exists());
}
