//! What an operator does to campaigns and to a fleet.

use kernelfleet_proto::v1::agent_service_client::AgentServiceClient;
use kernelfleet_proto::{message, v1};
use serde_json::json;

use crate::fleet::{Fleet, stored};

const AGENT: &str = "agent --backend cpu --spool spool --node n1 --label rack=a";
const TWO: &str = "m = [1, 2], n = 8, k = 8, dtype = 'f32'";

#[test]
fn a_dry_run_counts_what_is_then_measured() {
    let fleet = Fleet::start();
    std::fs::create_dir(fleet.sandbox.path("plans")).unwrap();
    fleet.sandbox.write("plans/shapes.tsv", "m\tn\tk\tdtype\n3\t8\t8\tf32\n5\t8\t8\tf32\n3\t8\t8\tf32\n");
    let text = "name = 'mixed'\nnode_labels = { rack = 'a' }\n[[measure]]\nop = 'matmul'\nshapes = 'shapes.tsv'\n\
        [[measure]]\nop = 'matmul'\ngrid = { m = { from = 1, to = 8, factor = 2 }, n = 8, k = 8, dtype = 'f32' }";
    fleet.sandbox.write("plans/mixed.toml", text);
    let dry_run = "campaign submit plans/mixed.toml --dry-run";
    assert_eq!(fleet.sandbox.json_object(dry_run)["problems"], 6);
    let plan = || fleet.sandbox.json_object(&fleet.line(dry_run));
    assert_eq!((&plan()["no_agent"], &plan()["candidates"]), (&json!(6), &json!(null)));

    let mut agent = fleet.spawn(AGENT);
    agent.wait_for("nothing is left");
    let before = plan();
    assert!(before["to_measure"] == 6 && fleet.sandbox.json_rows(&fleet.line("campaign list")).is_empty());
    fleet.sandbox.ok(&fleet.line("campaign submit plans/mixed.toml"));
    assert!(fleet.sandbox.ok(&fleet.line("campaign watch 1")).contains("finished: 6 of 6"));
    assert_eq!(before["candidates"], stored(&fleet.sandbox, "corpus").0.len());
    assert_eq!((&plan()["in_corpus"], &plan()["candidates"]), (&json!(6), &json!(0)));

    fleet.sandbox.write("plans/shapes.tsv", "m\tn\tk\n3\t8\t8\nmany\t8\t8\n");
    fleet.sandbox.refuses(dry_run, &["mixed.toml", "line 5", "shapes.tsv", "many"]);
}

#[test]
fn a_campaign_is_listed_and_cancelled() {
    let fleet = Fleet::start();
    let mut waiter = fleet.submit_and_wait("node_labels = { rack = 'b' }", TWO);
    let _agent = fleet.spawn(AGENT);
    waiter.wait_for("has no label `rack=b`");
    fleet.sandbox.refuses(&fleet.line("campaign cancel 7"), &["there is no campaign 7"]);
    fleet.sandbox.ok(&fleet.line("campaign cancel 1"));
    waiter.exits_with(1);
    assert_eq!(fleet.sandbox.json_rows(&fleet.line("campaign list"))[0]["state"], "cancelled");
}

#[test]
fn a_pause_outlasts_a_restart_and_is_lifted_by_its_scope() {
    let mut fleet = Fleet::start();
    fleet.sandbox.refuses(&fleet.line("fleet pause --node="), &["--node"]);
    fleet.sandbox.ok(&fleet.line("fleet pause --label rack=a --reason repair"));
    fleet.kill_coordinator();
    fleet.start_coordinator("corpus");
    let mut waiter = fleet.submit_and_wait("", TWO);
    let mut agent = fleet.spawn(&format!("{AGENT} --until-done"));
    waiter.wait_for("label rack=a is paused (repair)");
    let status = fleet.sandbox.json_object(&fleet.line("fleet status"));
    assert_eq!((&status["agents"][0]["state"], &status["campaigns"][0]["measured"]), (&json!("paused"), &json!(0)));
    let text = fleet.sandbox.ok(&fleet.line("fleet status"));
    assert!(text.starts_with("agents: 1 (1 paused)\npaused: label rack=a (repair)\n") && text.contains("n1"), "{text}");
    fleet.sandbox.refuses(&fleet.line("fleet resume"), &["only of label rack=a"]);
    fleet.sandbox.ok(&fleet.line("fleet resume --label rack=a"));
    agent.exits_with(0);
    assert_eq!(stored(&fleet.sandbox, "corpus").1, 2);
}

#[test]
fn quarantine_outlasts_a_restart_and_is_undone() {
    let mut fleet = Fleet::start();
    let mut waiter = fleet.submit_and_wait("devices = ['gpu']", "m = 1, n = 8, k = 8");
    let url = fleet.line("").rsplit(' ').next().unwrap().to_owned();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let (mut client, id) = (AgentServiceClient::connect(url).await.unwrap(), || "a".to_owned());
        let ops = vec![kernelfleet_ops::builtin::op("matmul").unwrap().clone().into()];
        let packs = vec![message!(v1::Pack { name: "p".into(), op: "matmul".into() })];
        let device = Some(message!(v1::Device { name: "gpu".into() }));
        client
            .register(message!(v1::RegisterRequest { agent_id: id(), unit: id(), device, ops, packs }))
            .await
            .unwrap();
        for _ in 0..3 {
            let offer = client.lease_work(message!(v1::LeaseWorkRequest { agent_id: id() })).await.unwrap();
            let (work_id, cause) = (offer.into_inner().item.unwrap().id, v1::ReturnCause::Fatal.into());
            client.return_work(message!(v1::ReturnWorkRequest { agent_id: id(), work_id, cause })).await.unwrap();
        }
    });
    waiter.wait_for("1 skipped; 1 in quarantine");
    waiter.exits_with(1);
    fleet.kill_coordinator();
    fleet.start_coordinator("corpus");
    let status = || fleet.sandbox.json_object(&fleet.line("fleet status"));
    assert_eq!(status()["campaigns"][0]["quarantined"], 1);
    let work_id = status()["quarantined"][0]["work_id"].as_str().unwrap().to_owned();
    fleet.sandbox.refuses(&fleet.line("fleet release 1-2-3"), &["is not in quarantine"]);
    fleet.sandbox.ok(&fleet.line(&format!("fleet release {work_id}")));
    assert_eq!((&status()["quarantined_total"], &status()["campaigns"][0]["state"]), (&json!(0), &json!("waiting")));
}
