//! A composite's reference shares its wiring, so the wiring is checked here, against the formulas written out.

use super::tests::{Buffers, first_kernel, request};

type Rows = Vec<Vec<f32>>;

fn rows(values: &[f32], count: usize) -> Rows {
    values.chunks(values.len() / count).map(<[f32]>::to_vec).collect()
}

fn dot(left: &[f32], right: &[f32]) -> f32 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}

fn project(x: &Rows, weight: &[f32]) -> Rows {
    x.iter().map(|row| weight.chunks(row.len()).map(|output| dot(row, output)).collect()).collect()
}

fn each(left: &Rows, right: &Rows, join: fn(f32, f32) -> f32) -> Rows {
    left.iter().zip(right).map(|(left, right)| left.iter().zip(right).map(|(a, b)| join(*a, *b)).collect()).collect()
}

fn add(left: &Rows, right: &Rows) -> Rows {
    each(left, right, |left, right| left + right)
}

fn norm(x: &Rows, weight: &[f32]) -> Rows {
    let scale = |row: &[f32]| (dot(row, row) / row.len() as f32 + 1e-5).sqrt();
    x.iter().map(|row| row.iter().zip(weight).map(|(x, weight)| x * weight / scale(row)).collect()).collect()
}

fn ffn(x: &Rows, buffers: &Buffers) -> Rows {
    let (gate, up) = (project(x, buffers.get("gate_weight")), project(x, buffers.get("up_weight")));
    project(&each(&gate, &up, |gate, up| gate / (1.0 + (-gate).exp()) * up), buffers.get("down_weight"))
}

/// For heads of two elements.
fn rotate(x: &Rows, cos_sin: &[f32]) -> Rows {
    let turn = |head: &[f32], by: &[f32]| [head[0] * by[0] - head[1] * by[1], head[1] * by[0] + head[0] * by[1]];
    x.iter().zip(cos_sin.chunks(2)).map(|(row, by)| row.chunks(2).flat_map(|head| turn(head, by)).collect()).collect()
}

/// For heads of two elements that share one key head.
fn attend(q: &Rows, k: &Rows, v: &Rows) -> Rows {
    let head = |token: usize, query: &[f32]| {
        let weights: Vec<f32> = k[..=token].iter().map(|key| (dot(query, key) / 2f32.sqrt()).exp()).collect();
        [0, 1].map(|at| {
            weights.iter().zip(v).map(|(weight, v)| weight * v[at]).sum::<f32>() / weights.iter().sum::<f32>()
        })
    };
    q.iter().enumerate().map(|(token, row)| row.chunks(2).flat_map(|query| head(token, query)).collect()).collect()
}

fn run(op: &str, dims: &[(&str, usize)]) -> Buffers {
    let mut kernel = first_kernel(&request(op, dims));
    Buffers::random(&kernel).run(&mut kernel)
}

fn assert_close(buffers: &Buffers, name: &str, expected: &Rows) {
    let (found, expected) = (buffers.get(name), expected.concat());
    assert_eq!(found.len(), expected.len());
    assert!(found.iter().zip(&expected).all(|(found, right)| (found - right).abs() < 1e-5), "{found:?} {expected:?}");
}

#[test]
fn a_layer_is_a_llama_layer() {
    let it = run("layer", &[("context", 4), ("hidden", 5), ("heads", 3), ("kv_heads", 1), ("head_dim", 2), ("ffn", 7)]);
    let x = rows(it.get("x"), 4);
    let [q, k, v] =
        ["q_weight", "k_weight", "v_weight"].map(|name| project(&norm(&x, it.get("attention_norm")), it.get(name)));
    let [q, k] = [q, k].map(|x| rotate(&x, it.get("cos_sin")));
    let attended = add(&x, &project(&attend(&q, &k, &v), it.get("o_weight")));
    assert_close(&it, "y", &add(&attended, &ffn(&norm(&attended, it.get("ffn_norm")), &it)));
    assert_close(&it, "k_cache", &k);
    assert_close(&it, "v_cache", &v);
}

#[test]
fn its_parts_are_right_too() {
    let it = run("qkv", &[("tokens", 3), ("hidden", 5), ("heads", 4), ("kv_heads", 2), ("head_dim", 2)]);
    for name in ["q", "k", "v"] {
        assert_close(&it, name, &project(&rows(it.get("x"), 3), it.get(&format!("{name}_weight"))));
    }
    let it = run("o_proj", &[("tokens", 3), ("hidden", 5), ("heads", 4), ("head_dim", 2)]);
    assert_close(&it, "y", &add(&project(&rows(it.get("x"), 3), it.get("weight")), &rows(it.get("residual"), 3)));
    let it = run("ffn", &[("tokens", 3), ("hidden", 5), ("ffn", 7)]);
    assert_close(&it, "y", &ffn(&rows(it.get("x"), 3), &it));
}

const LORA: [(&str, usize); 4] = [("tokens", 3), ("inputs", 5), ("outputs", 4), ("rank", 2)];

#[test]
fn an_adapter_adds_its_low_rank_product() {
    let it = run("lora_forward", &LORA);
    let x = rows(it.get("x"), 3);
    assert_close(
        &it,
        "y",
        &add(&project(&x, it.get("weight")), &project(&project(&x, it.get("lora_a")), it.get("lora_b"))),
    );
}

#[test]
fn the_training_steps_gradients_are_the_slopes_of_its_loss() {
    const NUDGE: f32 = 0.01;
    let mut kernel = first_kernel(&request("train_step", &LORA));
    let results = Buffers::random(&kernel).run(&mut kernel);
    for name in ["x", "lora_a", "lora_b"] {
        for (at, gradient) in results.get(&format!("{name}_grad")).iter().enumerate() {
            let [below, above] = [-NUDGE, NUDGE].map(|nudge| {
                let mut buffers = Buffers::random(&kernel);
                buffers.get_mut(name)[at] += nudge;
                buffers.run(&mut kernel).get("loss").iter().sum::<f32>()
            });
            assert!(((above - below) / (2.0 * NUDGE) - gradient).abs() < 2e-4, "{name}[{at}]");
        }
    }
}

#[test]
fn training_steps_lower_the_loss() {
    let mut kernel = first_kernel(&request("train_step", &LORA).scalar("lr", 0.05));
    let buffers = Buffers::random(&kernel).run(&mut kernel);
    let first: f32 = buffers.get("loss").iter().sum();
    let trained = (0..300).fold(buffers, |buffers, _| buffers.run(&mut kernel));
    assert!(trained.get("loss").iter().sum::<f32>() < first / 2.0);
}
