//! A corpus may hold a user's own op under a name that is built in.

use kernelfleet_corpus::Corpus;
use kernelfleet_ops::Catalog;

use crate::background::Background;
use crate::sandbox::Sandbox;

/// Its `softmax` has other dims than ours, and its `add` has the same dims but no label.
fn corpus_with_own_ops() -> Sandbox {
    let sandbox = Sandbox::new();
    for (op, dim) in [("softmax", "width"), ("add", "elements")] {
        sandbox.write("op.toml", format!("name = '{op}'\ndims = ['{dim}']\nflops = '7 * {dim}'\nbytes = '{dim}'"));
        sandbox.write("times.csv", format!("device,{dim},time_us\nG,8,1\nG,64,2\n"));
        sandbox.ok("import times.csv --op op.toml --corpus corpus");
    }
    sandbox
}

fn catalog(sandbox: &Sandbox) -> Catalog {
    Corpus::open(sandbox.path("corpus").to_str().unwrap()).unwrap().catalog().unwrap()
}

#[test]
fn a_run_adds_only_the_op_that_it_measured() {
    let sandbox = corpus_with_own_ops();
    let before = catalog(&sandbox);
    sandbox.write("shapes.csv", "tokens,ffn,dtype\n2,64,f32\n");
    sandbox.ok("run --backend cpu --op swiglu --shapes shapes.csv --out .");
    let mut after = catalog(&sandbox);
    assert!(after.ops.remove("swiglu").is_some() && after.ops == before.ops);
    assert_eq!(Vec::from_iter(after.spaces.iter().map(|space| &space.op)), ["swiglu"]);
    sandbox.ok("select weights.safetensors --op softmax width=8");
    sandbox.refuses("select weights.safetensors --op rope", &["(it has add, softmax, swiglu)"]);
}

#[test]
fn an_agent_serves_the_ops_that_do_not_clash_and_says_why_not_the_others() {
    let sandbox = corpus_with_own_ops();
    let before = catalog(&sandbox);
    let mut coordinator = Background::start(sandbox.command("coordinator --listen 127.0.0.1:0 --corpus corpus"));
    let url = coordinator.wait_for("listening on ");
    let grids = [("softmax", "width = 8"), ("add", "elements = 8"), ("matmul", "m = 1, n = 8, k = 8, dtype = 'f32'")];
    let measures = grids.map(|(op, grid)| format!("[[measure]]\nop = '{op}'\ngrid = {{ {grid} }}\n"));
    sandbox.write("campaign.toml", format!("name = 'mixed'\n{}", measures.concat()));
    sandbox.ok(&format!("campaign submit campaign.toml --coordinator {url}"));

    let agent = sandbox.run(&format!("agent --backend cpu --until-done --coordinator {url}"));
    assert_eq!(agent.status, 0, "{}", agent.stderr);
    for op in ["softmax", "add"] {
        assert!(agent.stderr.contains(&format!("the built-in {op}, not for this one")), "{}", agent.stderr);
    }
    let mut after = catalog(&sandbox);
    assert!(after.ops.remove("matmul").is_some() && after.ops == before.ops);
    assert!(!after.spaces.is_empty() && after.spaces.iter().all(|space| space.op == "matmul"));
}

/// Answers every request alike, which the protocol allows. Its time is made up.
const OBLIGING_SCRIPT: &str = r#"while read -r request; do
    id=${request#*\"id\":}
    echo "{\"id\":${id%%[,\}]*},\"status\":\"ok\",\"protocol\":1,\"method\":\"hot\",\"stack\":{},\"time_us\":5}"
done"#;

#[test]
fn a_pack_with_its_own_softmax_runs_to_a_weight_file_that_it_can_calibrate() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("mine")).unwrap();
    sandbox.write("mine/op.toml", "name = 'softmax'\ndims = ['width']\nflops = 'width'\nbytes = 'width'");
    let manifest = "format = 1\nname = 'mine'\nkind = 'command'\nop = 'op.toml'\ncommand = ['sh', 'serve.sh']";
    sandbox.write("mine/pack.toml", format!("{manifest}\n[[kernel]]\nname = 'my_softmax'"));
    sandbox.write("mine/serve.sh", OBLIGING_SCRIPT);
    sandbox.refuses("run --backend cpu --pack mine", &["softmax has no default problems", "--shapes"]);
    sandbox.write("shapes.csv", (1..=20).fold("width\n".to_owned(), |table, width| format!("{table}{width}\n")));
    sandbox.ok("run --backend cpu --pack mine --shapes shapes.csv --out .");
    assert!(sandbox.ok("select weights.safetensors --op softmax width=99").starts_with("my_softmax"));

    // The pack lists no problems, so the file's own are measured.
    let row = &sandbox.json_rows("calibrate weights.safetensors --measure --backend cpu --pack mine --out new")[0];
    assert!(row["op"] == "softmax" && row["mape_after"].as_f64().unwrap() < 1.0, "{row}");
    sandbox.refuses("calibrate new --measure --backend cpu --out new", &["another op of that name"]);
}
