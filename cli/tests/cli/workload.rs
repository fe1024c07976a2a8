use serde_json::{Value, json};

use crate::sandbox::Sandbox;
use crate::synthetic::{self, Row, number, sweep_of, true_time_us};

const RUN: &str = "workload builtin --device h100_sxm --input trace";
const PREFILL: [&str; 2] = ["matmul,4096,8192,8192,,,bf16", "swiglu,,,,4096,8192,f16"];
const DECODE: [&str; 3] = ["matmul,1,8192,8192,,,bf16", "matmul,1,16384,8192,,,bf16", "swiglu,,,,1,8192,f16"];
const TINY: [&str; 1] = ["swiglu,,,,1,64,f16"];

fn trace(phases: &[(&[&str], usize)]) -> String {
    let rows = phases.iter().flat_map(|(cycle, rows)| cycle.iter().cycle().take(*rows));
    ["op,m,n,k,tokens,ffn,dtype"].iter().chain(rows).map(|row| format!("{row}\n")).collect()
}

fn served() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("trace", trace(&[(&PREFILL, 300), (&DECODE, 900), (&TINY, 200), (&PREFILL, 300), (&DECODE, 300)]));
    sandbox
}

fn each(list: &Value, fields: &[&str]) -> Value {
    list.as_array().unwrap().iter().map(|item| Value::from_iter(fields.iter().map(|it| item[it].clone()))).collect()
}

#[test]
fn reports_classes_frequencies_and_transitions() {
    let sandbox = served();
    let report = sandbox.json_object(RUN);
    let patterns =
        json!([["A", "compute-bound", 0.3, 2], ["B", "memory-bound", 0.6, 2], ["C", "launch-bound", 0.1, 1]]);
    assert_eq!(each(&report["patterns"], &["name", "class", "frequency", "phases"]), patterns);
    let phases = json!([["A", 0], ["B", 300], ["C", 1200], ["A", 1400], ["B", 1700]]);
    assert_eq!(each(&report["phases"], &["pattern", "start"]), phases);
    let transitions = json!([["A", "B", 2], ["B", "C", 1], ["C", "A", 1]]);
    assert_eq!(each(&report["transitions"], &["from", "to", "count"]), transitions);

    let one = &sandbox.json_rows("select builtin --op swiglu --device h100_sxm tokens=1 ffn=64 dtype=f16")[0];
    let time = &report["patterns"][2]["time"];
    for (sum, each) in [("estimated_us", "predicted_us"), ("low_us", "low_us"), ("high_us", "high_us")] {
        assert!((number(time, sum) / number(one, each) - 200.0).abs() < 1e-6, "{time} and {one}");
    }
    let text = sandbox.ok(RUN);
    assert!(text.contains("estimated ms (90%)") && text.contains("no other was measured"), "{text}");
    let windows = sandbox.json_rows(&format!("{RUN} --list-windows"));
    assert_eq!(
        (windows.len(), &windows[6]["class"], &windows[6]["pattern"]),
        (32, &json!("memory-bound"), &json!("B"))
    );
}

#[test]
fn a_short_trace_needs_a_short_window() {
    let sandbox = Sandbox::new();
    sandbox.write("trace", trace(&[(&PREFILL, 20), (&DECODE, 30), (&PREFILL, 20)]).replace("matmul", "MatMul"));
    assert!(sandbox.run(RUN).stderr.contains("try a smaller --window"));
    let report = sandbox.json_object(&format!("{RUN} --window 6"));
    assert_eq!(each(&report["phases"], &["pattern", "rows"]), json!([["A", 20], ["B", 30], ["A", 20]]));
}

#[test]
fn saved_patterns_tell_known_work_from_new_on_another_device() {
    let sandbox = served();
    sandbox.ok(&format!("{RUN} --save patterns.json"));
    sandbox.write("later", trace(&[(&DECODE, 640), (&["matmul,64,64,64,,,f32"], 320), (&["softmax,,,,,,"], 5)]));
    let report = sandbox.json_object("workload builtin --device a100_sxm --input later --patterns patterns.json");
    assert_eq!(each(&report["phases"], &["pattern", "rows"]), json!([["B", 640], [null, 320]]));
    assert_eq!((&report["unmatched"]["launches"], &report["left_out"]), (&json!(320), &json!({"softmax": 5})));
}

#[test]
fn picks_the_kernels_and_the_precision_of_each_pattern() {
    // f16 halves the bytes, and so the time of all but small problems.
    let halved = |row: Row| {
        let time_us = Some(true_time_us(row.device, row.candidate, row.rows, row.cols / 2));
        Row { dtype: "f16", time_us, ..row }
    };
    let rows = sweep_of("small");
    let sandbox = synthetic::trained_on(&[rows.clone(), rows.into_iter().map(halved).collect()].concat());
    sandbox.write("trace", format!("rows,cols,count\n{}{}", "4,16,3\n".repeat(300), "8192,2048,\n".repeat(300)));
    let report = sandbox.json_object("workload weights --op scan --input trace --campaign out/hot.toml");
    let [small, large] = [0, 1].map(|pattern| &report["patterns"][pattern]["ops"][0]);
    assert_eq!((&small["kernels"], &large["kernels"]), (&json!(["lean"]), &json!(["wide"])));
    assert_eq!((&small["faster_precision"], &report["launches"]), (&Value::Null, &json!(1200)));
    let faster = &large["faster_precision"];
    assert_eq!((&faster["labels"], &faster["is_clear"]), (&json!({"dtype": "f16"}), &json!(true)));
    assert!((1.85..2.05).contains(&number(faster, "speedup")), "{faster}");
    // The op is the user's own, so the campaign needs its file.
    assert_eq!(sandbox.json_object("campaign submit out/hot.toml --dry-run")["problems"], 2);
}

#[test]
fn an_unmeasured_precision_is_marked() {
    let report = served().json_object(&format!("{RUN} --precision weight_dtype=int8"));
    let [prefill, decode] = [0, 1].map(|pattern| &report["patterns"][pattern]["ops"][0]["faster_precision"]);
    assert_eq!((prefill, &decode["time"]["basis"]), (&Value::Null, &json!("extrapolated")));
    assert!((1.6..2.2).contains(&number(decode, "speedup")), "{decode}");
}

#[test]
fn distinct_shapes_are_grouped_and_the_heavy_one_is_kept() {
    let (sandbox, dtype) = (Sandbox::new(), "b\"f\\16\u{7f}");
    let rows = (0..6000).map(|row| match row % 2 {
        0 => json!({"op": "matmul", "m": 1000, "n": 4100, "k": 4100, "dtype": dtype}),
        _ => json!({"op": "matmul", "m": 500 + row * 7919 % 1000, "n": 4000 + row % 997, "k": 4100, "dtype": dtype}),
    });
    sandbox.write("trace", String::from_iter(rows.map(|row| format!("{row}\n"))));
    let report = sandbox.json_object(&format!("{RUN} --max-shapes 10 --campaign hot.toml"));
    let (pattern, shapes) = (&report["patterns"][0], report["patterns"][0]["shapes"].as_array().unwrap());
    assert_eq!(shapes[0]["problem"]["dims"], json!({"batch": 1.0, "m": 1000.0, "n": 4100.0, "k": 4100.0}));
    let covered: f64 = shapes.iter().map(|shape| number(&shape["time"], "estimated_us")).sum();
    assert!(shapes.len() <= 10 && covered >= 0.95 * number(&pattern["time"], "estimated_us"), "{pattern}");
    assert_eq!(sandbox.json_object("campaign submit hot.toml --dry-run")["problems"], shapes.len());
}

#[test]
fn bad_input_is_named() {
    let sandbox = served();
    sandbox.refuses(&format!("{RUN} --save ./trace"), &["would be overwritten"]);
    sandbox.refuses(&format!("{RUN} --patterns trace"), &["not a file of patterns"]);
    sandbox.refuses(&format!("{RUN} --precision dtpye=fp8"), &["`dtpye`"]);
    sandbox.refuses(&format!("{RUN} --precision dtype=small"), &["`small`"]);
    sandbox.refuses("workload builtin --input trace --device h1000", &["h1000"]);
    sandbox.refuses("workload builtin --input trace", &["--device", "h100_sxm"]);
    for (trace, cause) in [
        ("op,tokens,ffn\n", "no launches"),
        ("tokens,ffn\n1,1\n", "--op"),
        ("op,tokens\nsort,1\n", "none of its ops, such as `sort`"),
        ("op,tokens,ffn\nswiglu,1,1\nmatmul,1,1\n", "row 3: there is no column `m`, which matmul needs"),
        ("op,tokens,ffn\nswiglu,1,\n", "row 2: swiglu needs a value for `ffn`"),
        ("op,tokens,ffn,count\nswiglu,1,1,-2\n", "row 2: `count` must be"),
    ] {
        sandbox.write("trace", trace);
        sandbox.refuses(RUN, &[cause]);
    }
}

#[test]
fn a_list_of_windows_says_which_rows_it_left_out() {
    let sandbox = Sandbox::new();
    sandbox.write("trace.csv", "op,m,n,k\nmatmul,1,64,64\ngemm,4096,4096,4096\n");
    let listed = sandbox.run("workload builtin --device h100_sxm --input trace.csv --list-windows");
    assert!(listed.status == 0 && listed.stderr.contains("lacks their ops: gemm (1)"), "{}", listed.stderr);
}
