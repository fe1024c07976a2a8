//! A language model's dimensions, and the files that state them.

mod config;
mod gguf;
mod gguf_header;
mod keys;

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::{ModelError, Precision};

const CONFIG_FILE: &str = "config.json";

/// A dense decoder of the Llama kind: RMSNorm, rotary attention with grouped keys and values, and a gated FFN.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Model {
    /// Its file's stem, or its folder's name.
    pub name: String,
    /// `llama`, `mistral`, `qwen2` or `qwen3`.
    pub family: String,
    pub layers: u32,
    pub hidden: u32,
    pub ffn: u32,
    pub heads: u32,
    pub kv_heads: u32,
    pub head_dim: u32,
    pub vocab: u32,
    /// The output head shares the embeddings' weights.
    pub tied_embeddings: bool,
    pub sliding_window: Option<u32>,
    pub max_context: Option<u32>,
    /// As stored. For a GGUF file, the type of most of its weights.
    pub precision: Precision,
    /// The size of a GGUF file's tensors, whose types are mixed.
    #[serde(skip)]
    pub(crate) stored_bytes: Option<f64>,
}

impl Model {
    /// Reads a Hugging Face `config.json`, the header of a GGUF file, or a folder that holds either.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ModelError> {
        let path = path.as_ref();
        let path = if path.is_dir() { file_in(path)? } else { path.to_owned() };
        let unreadable = |cause| ModelError::Unreadable { path: path.clone(), cause };
        let file = File::open(&path).map_err(unreadable)?;
        let length = file.metadata().ok().filter(|it| it.is_file()).map(|it| it.len());
        let mut reader = BufReader::new(file);
        if reader.fill_buf().map_err(unreadable)?.starts_with(gguf_header::MAGIC) || is_gguf(&path) {
            gguf::model(&name_of(&path), &gguf_header::read(reader, &path)?, length)
        } else {
            config::read(&name_of(&path), reader, &path)
        }
    }

    /// From the text of a Hugging Face `config.json`.
    pub fn from_config(name: &str, json: &str) -> Result<Self, ModelError> {
        config::model(name, json.as_bytes())
    }

    /// Without norms and biases, which are under a thousandth of them.
    pub fn parameters(&self) -> f64 {
        self.layer_parameters() + self.embedding_parameters()
    }

    pub(crate) fn layer_parameters(&self) -> f64 {
        let [layers, hidden, ffn] = [self.layers, self.hidden, self.ffn].map(f64::from);
        layers * hidden * (2.0 * self.query_width() + 2.0 * self.key_width() + 3.0 * ffn)
    }

    pub(crate) fn embedding_parameters(&self) -> f64 {
        f64::from(self.vocab) * f64::from(self.hidden) * if self.tied_embeddings { 1.0 } else { 2.0 }
    }

    pub(crate) fn query_width(&self) -> f64 {
        f64::from(self.heads) * f64::from(self.head_dim)
    }

    pub(crate) fn key_width(&self) -> f64 {
        f64::from(self.kv_heads) * f64::from(self.head_dim)
    }

    /// How many of a sequence's tokens attention reads, and the cache keeps.
    pub(crate) fn attended(&self, tokens: f64) -> f64 {
        self.sliding_window.map_or(tokens, |window| tokens.min(window.max(1).into()))
    }
}

fn is_gguf(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"))
}

fn file_in(folder: &Path) -> Result<PathBuf, ModelError> {
    if folder.join(CONFIG_FILE).exists() {
        return Ok(folder.join(CONFIG_FILE));
    }
    let entries = folder.read_dir().map_err(|cause| ModelError::Unreadable { path: folder.to_owned(), cause })?;
    // Only the first part of a split model has its metadata.
    let is_later_part = |name: &str| name.contains("-of-0") && !name.contains("-00001-of-");
    let paths = entries.flatten().map(|entry| entry.path());
    let mut found: Vec<_> = paths.filter(|path| is_gguf(path) && !is_later_part(&name_of(path))).collect();
    match found.len() {
        0 => Err(ModelError::NotAModel(format!("the folder has no {CONFIG_FILE} and no .gguf file"))),
        1 => Ok(found.remove(0)),
        count => Err(ModelError::NotAModel(format!("the folder has {count} .gguf files; name one"))),
    }
}

fn name_of(path: &Path) -> String {
    let folder = path.ends_with(CONFIG_FILE).then(|| Path::new(".").join(path.parent()?).canonicalize().ok()).flatten();
    let name = folder.as_deref().and_then(Path::file_name).or(path.file_stem());
    name.unwrap_or_default().to_string_lossy().into_owned()
}
