//! `bench`, on the CPU. Nothing here depends on how fast it is.

use serde_json::Value;

use crate::fleet::stored;
use crate::sandbox::Sandbox;
use crate::synthetic::number;

const SMALL: &str = "bench matmul --backend cpu m=4 n=32 k=64 dtype=f32";

#[test]
fn each_candidate_has_its_time_and_the_rates_that_follow() {
    let lines = Sandbox::new().json_rows(SMALL);
    assert!(lines.len() > 1 && lines.is_sorted_by_key(|line| number(line, "time_us")));
    let (flops, bytes) = (2.0 * 4.0 * 32.0 * 64.0, 4.0 * (4.0 * 64.0 + 64.0 * 32.0 + 4.0 * 32.0));
    for line in &lines {
        let time_us = number(line, "time_us");
        assert!(line["status"] == "ok" && line["simulated"] == false && line["candidate"].is_string(), "{line}");
        assert!((number(line, "tflops") * 1e6 * time_us / flops - 1.0).abs() < 1e-9, "{line}");
        assert!((number(line, "gb_per_s") * 1e3 * time_us / bytes - 1.0).abs() < 1e-9, "{line}");
        assert!(number(line, "min_us") <= time_us && time_us <= number(line, "p99_us"), "{line}");
        assert!(number(line, "roofline_share") > 0.0 && line["roofline_source"] == "probed", "{line}");
    }
}

#[test]
fn given_fields_change_the_default_shape_and_tokens_are_counted() {
    let sandbox = Sandbox::new();
    let line = &sandbox.json_rows("bench rms_norm --backend cpu tokens=3")[0];
    assert!(line["dims"]["tokens"] == 3 && number(&line["dims"], "hidden") > 0.0, "{line}");
    assert!((number(line, "tokens_per_s") * number(line, "time_us") / 3e6 - 1.0).abs() < 1e-9, "{line}");
    let text = sandbox.ok("bench rms_norm --backend cpu tokens=3 --quick");
    for part in ["tokens=3", "roofline from probed peaks", "median us", "variation", "FLOP/s", "bytes/s", "tokens/s"] {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn a_budget_grades_the_best_and_sets_the_exit_status() {
    let sandbox = Sandbox::new();
    for (budget, status, grade) in [("1e12", 0, "A+"), ("1e-6", 3, "F")] {
        let line = format!("{SMALL} --quick --budget-us {budget}");
        let (text, json) = (sandbox.run(&line), sandbox.run(&format!("{line} --json")));
        assert_eq!((text.status, json.status), (status, status), "{}", text.stderr);
        assert!(text.stdout.contains(&format!("grade {grade}: ")), "{}", text.stdout);
        let lines: Vec<Value> = serde_json::from_str(&json.stdout).unwrap();
        assert!(lines[0]["grade"] == grade && lines[1].get("grade").is_none());
    }
}

#[test]
fn chosen_candidates_are_timed_on_a_table_of_shapes_and_kept() {
    let sandbox = Sandbox::new();
    sandbox.write("shapes.csv", "m,n,k,dtype\n1,8,8,f32\n2,8,8,f32\n");
    let lines = sandbox.json_rows("bench matmul --backend cpu --shapes shapes.csv --candidate naive --corpus corpus");
    assert_eq!(Vec::from_iter(lines.iter().map(|line| number(&line["dims"], "m"))), [1.0, 2.0]);
    assert!(lines.iter().all(|line| line["candidate"] == "cpu_naive"));
    assert_eq!(stored(&sandbox, "corpus").1, 2);
    sandbox.ok("train --corpus corpus --out weights");
}

#[test]
fn failures_come_with_their_cause() {
    let finished = Sandbox::new().run("bench add --backend cpu elements=1e14 dtype=f32");
    assert!(finished.status == 1 && finished.stderr.contains("every candidate failed"), "{}", finished.stderr);
    assert!(
        finished.stdout.contains("out_of_memory: cpu_add") && finished.stdout.contains(" bytes"),
        "{}",
        finished.stdout
    );
}

#[test]
fn peaks_are_probed() {
    let peaks = Sandbox::new().json_object("bench --backend cpu --peaks");
    assert!(number(&peaks, "memory_gb_per_s") > 0.0 && number(&peaks, "tflops_f32") > 0.0, "{peaks}");
}

#[test]
fn bad_input_is_refused_before_anything_is_timed() {
    let sandbox = Sandbox::new();
    sandbox.write("shapes.csv", "m,n,k,dtype\n1,8,8,f32\n1,8,8,imaginary\n");
    for (arguments, part) in [
        ("matmull", "unknown op `matmull`"),
        ("matmul q=1", "no dim or label `q`"),
        ("matmul m=-1", "`-1`"),
        ("matmul m=1 m=2", "`m` is given twice"),
        ("add elements=1.5", "must be a whole number"),
        ("matmul m", "NAME=VALUE"),
        ("matmul --shapes shapes.csv --corpus corpus", "dtype=imaginary"),
        ("matmul --candidate nonesuch", "no candidate with `nonesuch`"),
        ("matmul --budget-us 0", "above zero"),
        ("matmul --budget-us nan", "above zero"),
        ("matmul --method graph", "graph"),
    ] {
        sandbox.refuses(&format!("bench --backend cpu {arguments}"), &[part]);
    }
    assert!(!sandbox.path("corpus").exists());
}
