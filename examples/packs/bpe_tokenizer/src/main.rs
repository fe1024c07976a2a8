//! Ways to encode a batch of texts with a BPE tokenizer, which is trained here on made-up words.

#[allow(dead_code)]
mod kernelfleet_helper;

use std::sync::LazyLock;

use fastrand::Rng;
use kernelfleet_helper::{Candidate, Case, Failure, Kernel, Problem, rustc_version, serve};
use tokenizers::models::TrainerWrapper;
use tokenizers::models::bpe::{BPE, BpeTrainer};
use tokenizers::pre_tokenizers::whitespace::WhitespaceSplit;
use tokenizers::{Encoding, Tokenizer};

const VOCABULARY: usize = 2000;
const TRAINING_WORDS: usize = 20_000;

static TOKENIZER: LazyLock<Tokenizer> = LazyLock::new(|| {
    // Every launch encodes the same texts, so a cache of words would hide the merging.
    let mut tokenizer = Tokenizer::new(BPE::builder().cache_capacity(0).build().expect("an empty model is valid"));
    tokenizer.with_pre_tokenizer(Some(WhitespaceSplit));
    let mut trainer: TrainerWrapper = BpeTrainer::builder().vocab_size(VOCABULARY).show_progress(false).build().into();
    tokenizer.train(&mut trainer, [text(TRAINING_WORDS, &mut Rng::with_seed(0))].iter()).expect("the text is valid");
    tokenizer
});

/// Words of one to four syllables.
fn text(words: usize, random: &mut Rng) -> String {
    let mut text = String::new();
    for _ in 0..words {
        for _ in 0..random.usize(1..=4) {
            text.extend(
                ["tnshrdlmkp", "eaoiu"].map(|letters| letters.as_bytes()[random.usize(..letters.len())] as char),
            );
        }
        text.push(' ');
    }
    text
}

type Encodings = tokenizers::Result<Vec<Encoding>>;

fn one_by_one(texts: &[String]) -> Encodings {
    texts.iter().map(|text| TOKENIZER.encode_fast(text.as_str(), false)).collect()
}

fn in_threads(texts: &[String], threads: usize) -> Encodings {
    std::thread::scope(|scope| {
        let parts = texts.chunks(texts.len().div_ceil(threads));
        let running: Vec<_> = parts.map(|part| scope.spawn(|| one_by_one(part))).collect();
        let mut encodings = Vec::new();
        for thread in running {
            encodings.extend(thread.join().map_err(|_| "a thread panicked")??);
        }
        Ok(encodings)
    })
}

struct Encode {
    texts: Vec<String>,
}

impl Case for Encode {
    type Output = Encodings;

    fn set_up(problem: &Problem) -> Result<Self, Failure> {
        let (words, mut random) = (problem.size("words")?, Rng::with_seed(1));
        Ok(Self { texts: (0..problem.size("documents")?).map(|_| text(words, &mut random)).collect() })
    }

    fn kernel(&self, candidate: &Candidate) -> Result<Kernel<'_, Encodings>, Failure> {
        let texts = &self.texts;
        Ok(match candidate.kernel() {
            "bpe_one_by_one" => Box::new(|| one_by_one(texts)),
            "bpe_batch" => Box::new(|| TOKENIZER.encode_batch_fast(texts.iter().map(String::as_str).collect(), false)),
            "bpe_threads" => {
                let threads = candidate.size("threads")?;
                Box::new(move || in_threads(texts, threads))
            }
            other => return Err(Failure::failed(format!("no kernel `{other}`"))),
        })
    }

    /// The ids must spell the text, and be those of the crate's ordinary `encode`.
    fn check(&self, encodings: Encodings) -> Result<(), Failure> {
        let encodings = encodings?;
        if encodings.len() != self.texts.len() {
            return Err(Failure::wrong(format!("{} encodings for {} texts", encodings.len(), self.texts.len())));
        }
        for (at, (text, encoding)) in self.texts.iter().zip(&encodings).enumerate() {
            let spelt: String = encoding.get_ids().iter().filter_map(|id| TOKENIZER.id_to_token(*id)).collect();
            let expected = TOKENIZER.encode(text.as_str(), false)?;
            if spelt != text.replace(' ', "") || encoding.get_ids() != expected.get_ids() {
                return Err(Failure::wrong(format!("the ids of text {at} differ")));
            }
        }
        Ok(())
    }
}

fn main() -> std::io::Result<()> {
    LazyLock::force(&TOKENIZER);
    serve::<Encode>(&[("rustc", &rustc_version()?), ("tokenizers", "0.22.2")])
}
