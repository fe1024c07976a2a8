//! Training and scoring on problems of which only some candidates were timed.

use crate::fleet::stored;
use crate::sandbox::Sandbox;
use crate::synthetic::{Row, empty, number, sweep_of, table};

/// As picked from the op's three candidates.
fn import_chosen(sandbox: &Sandbox, corpus: &str, rows: &[Row]) {
    let marks = std::iter::once("chosen_from").chain(std::iter::repeat("3"));
    let lines = Vec::from_iter(table(rows).lines().zip(marks).map(|(line, mark)| format!("{line},{mark}\n")));
    sandbox.write("chosen.csv", lines.concat());
    sandbox.ok(&format!("import chosen.csv --corpus {corpus} --op scan.toml --devices devices.csv"));
}

/// A quarter of the problems, spread over all sizes, and the others without the candidate that wins the large ones.
fn swept_and_chosen() -> (Vec<Row>, Vec<Row>) {
    let is_swept = |row: &Row| row.rows.ilog2() % 2 == 1 && row.cols.ilog2() % 2 == 1;
    let (swept, mut chosen): (Vec<_>, Vec<_>) = sweep_of("small").into_iter().partition(is_swept);
    chosen.retain(|row| row.candidate != "wide");
    (swept, chosen)
}

#[test]
fn the_best_of_the_losers_is_not_taken_for_the_winner() {
    let (sandbox, (swept, chosen)) = (empty(), swept_and_chosen());
    sandbox.import("marked", &swept);
    import_chosen(&sandbox, "marked", &chosen);
    sandbox.import("unmarked", &[swept, chosen].concat());
    for corpus in ["marked", "unmarked"] {
        sandbox.ok(&format!("train --corpus {corpus} --out {corpus}.weights"));
    }
    let pick = |arguments| sandbox.pick(arguments)["candidate"].clone();
    assert_eq!(pick("unmarked.weights rows=4096 cols=1024"), "padded", "a table without marks lists all that can run");
    assert_eq!(pick("marked.weights rows=4096 cols=1024"), "wide");
    assert_eq!(pick("marked.weights rows=5000 cols=1100"), "wide");
    let small = sandbox.pick("marked.weights rows=16 cols=64");
    assert_eq!([&small["candidate"], &small["basis"]], ["lean", "measured"], "a likely winner keeps its time");
}

#[test]
fn only_audit_problems_are_scored() {
    let (sandbox, (swept, chosen)) = (empty(), swept_and_chosen());
    let lean_wins = |row: Row| if row.candidate == "lean" { row.scaled(0.01) } else { row };
    sandbox.import("wrong", &Vec::from_iter(sweep_of("small").into_iter().map(lean_wins)));
    sandbox.ok("train --corpus wrong --out weights");
    sandbox.import("corpus", &swept);
    let alone = sandbox.json_rows("eval weights --corpus corpus --all");
    assert!(number(&alone[0], "quality") < 0.9 && alone[0]["problems"] == 24, "{alone:?}");

    import_chosen(&sandbox, "corpus", &chosen);
    assert_eq!(sandbox.json_rows("eval weights --corpus corpus --all"), alone);
    let said = sandbox.run("report weights --corpus corpus").stderr;
    let page = String::from_utf8(sandbox.read("report.html")).unwrap();
    assert!([said, page].iter().all(|text| text.contains("only partly measured: 72")));
}

#[test]
fn without_audit_problems_there_is_no_figure_for_quality() {
    let sandbox = empty();
    import_chosen(&sandbox, "corpus", &swept_and_chosen().1);
    let overview = sandbox.json_rows("train --corpus corpus --out weights --holdout 0.2").remove(0);
    assert!(["validation_quality", "validation_mape"].iter().all(|it| overview.get(it).unwrap().is_null()));
    sandbox.refuses("eval weights --corpus corpus", &["no audit problem"]);
    let gated = sandbox.run("gate weights --corpus corpus");
    assert!(gated.status == 3 && gated.stderr.contains("no held-out audit problem"), "{}", gated.stderr);
}

#[test]
fn bench_marks_its_samples_only_where_it_leaves_candidates_out() {
    let sandbox = Sandbox::new();
    let bench = "bench matmul m=8 n=32 k=32 dtype=f32 --backend cpu --quick";
    sandbox.ok(&format!("{bench} --corpus all"));
    sandbox.ok(&format!("{bench} --corpus some --candidate cpu_gemm"));
    let (all, some) = (stored(&sandbox, "all").0, stored(&sandbox, "some").0);
    assert!(all.iter().all(|sample| sample.chosen_from().is_none()));
    assert!(!some.is_empty() && some.iter().all(|sample| sample.chosen_from() == Some(all.len() as u32)));
}
