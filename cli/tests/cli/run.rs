//! The measuring half of `run`.

use crate::background::Background;
use crate::fleet::stored;
use crate::sandbox::Sandbox;

#[test]
fn shapes_are_measured_once_however_often_they_are_given() {
    let sandbox = Sandbox::new();
    for (rows, problems) in [("1,64,64,f32\n8,32,32,f32\n1,64,64,f32\n", 2), ("8,32,32,f32\n9,32,32,f32\n", 3)] {
        sandbox.write("shapes.csv", format!("m,n,k,dtype\n{rows}"));
        sandbox.ok("run --backend cpu --shapes shapes.csv");
        assert_eq!(stored(&sandbox, "kernelfleet-out/corpus").1, problems);
    }
}

#[test]
fn ctrl_c_keeps_what_was_measured_and_the_next_run_adds_to_it() {
    let sandbox = Sandbox::new();
    let mut before = 0;
    for _ in 0..2 {
        let mut run = Background::start(sandbox.command("run --backend cpu --budget 60s --out out"));
        run.wait_for("so far: 1 problem");
        run.signal("INT");
        let summary = run.wait_for("measured ");
        run.wait_for("kernelfleet train --corpus out/corpus --out out/weights.safetensors");
        run.exits_with(1);
        let problems = stored(&sandbox, "out/corpus").1;
        assert!(summary.starts_with(&format!("{} problem", problems - before)) && problems > before, "{summary}");
        before = problems;
    }
}

#[test]
fn bad_input_is_refused_before_anything_is_created() {
    let sandbox = Sandbox::new();
    sandbox.write("shapes.csv", "m,n,k,dtype\n1,-64,64,f32\n");
    sandbox.write("scan.toml", "name = 'scan'\ndims = ['n']\nflops = 'n'\nbytes = '8 * n'");
    sandbox.refuses("run --backend cpu --shapes shapes.csv", &["shapes.csv", "row 2", "-64"]);
    sandbox.refuses("run --backend cpu --op matmull", &["unknown op `matmull`"]);
    sandbox.refuses("run --backend cpu --op scan.toml", &["no pack can measure scan"]);
    sandbox.refuses("run --backend cpu --budget 60", &["'60'", "unit"]);
    let no_gpu = sandbox.command("run --backend cuda").env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
    assert!(!no_gpu.status.success() && String::from_utf8_lossy(&no_gpu.stderr).contains("CUDA"), "{no_gpu:?}");
    assert!(!sandbox.path("kernelfleet-out").exists());
}

#[test]
fn shapes_that_no_candidate_can_run_say_what_is_needed() {
    let sandbox = Sandbox::new();
    sandbox.write("shapes.csv", "m,n,k,dtype\n1,64,64,imaginary\n");
    sandbox.refuses("run --backend cpu --shapes shapes.csv", &["dtype=imaginary", "kernels need dtype = f32"]);
}
