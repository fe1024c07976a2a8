//! `kernelfleet-trueno-check FILE.apr|pretrained`: answers a JSON array of requests with trueno's own predictions.

use std::error::Error;

use serde::Deserialize;
use serde_json::json;
use trueno::tuner::{BrickTuner, KernelType, QuantType, TunerFeatures};

#[derive(Deserialize)]
struct Request {
    params_b: f32,
    hidden: u32,
    layers: u32,
    heads: u32,
    vocab: u32,
    batch: u32,
    seq_len: u32,
    quant: QuantType,
    gb_per_s: f32,
    tflops: f32,
    sm_count: u32,
    l2_mb: f32,
    #[serde(default)]
    cuda_graphs: bool,
    kernel: Option<KernelType>,
    /// What trueno's extractor fills in once a profiler has timed the model.
    #[serde(default)]
    efficiency: f32,
}

impl Request {
    fn features(&self) -> TunerFeatures {
        let builder = TunerFeatures::builder()
            .model_params_b(self.params_b)
            .hidden_dim(self.hidden)
            .num_layers(self.layers)
            .num_heads(self.heads)
            .head_dim(self.hidden / self.heads)
            .vocab_size(self.vocab)
            .batch_size(self.batch)
            .seq_len(self.seq_len)
            .cuda_graphs(self.cuda_graphs)
            .quant_type(self.quant)
            .gpu_mem_bw_gbs(self.gb_per_s)
            .gpu_compute_tflops(self.tflops)
            .gpu_sm_count(self.sm_count)
            .gpu_l2_cache_mb(self.l2_mb);
        let builder = self.kernel.into_iter().fold(builder, |builder, kernel| builder.kernel_type(kernel));
        TunerFeatures { theoretical_efficiency: self.efficiency, ..builder.build() }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let tuner = match std::env::args().nth(1).ok_or("name an .apr file, or `pretrained`")?.as_str() {
        "pretrained" => BrickTuner::with_pretrained(),
        file => BrickTuner::load_apr(file)?,
    };
    let requests: Vec<Request> = serde_json::from_reader(std::io::stdin().lock())?;
    let rates = requests.iter().map(|request| tuner.recommend(&request.features()).throughput.predicted_tps);
    let is_current = tuner.version() == BrickTuner::VERSION;
    let answer =
        json!({ "is_current": is_current, "mape": tuner.throughput_mape(), "tokens_per_s": Vec::from_iter(rates) });
    println!("{answer}");
    Ok(())
}
