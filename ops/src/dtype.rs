//! What a dtype's name says about its size and speed.

/// GGUF's block formats, as bytes per block over weights per block.
const BLOCK_FORMATS: [(&str, f64); 5] = [
    ("q4_0", 18.0 / 32.0),
    ("q8_0", 34.0 / 32.0),
    ("q4_k", 144.0 / 256.0),
    ("q5_k", 176.0 / 256.0),
    ("q6_k", 210.0 / 256.0),
];

/// Formulas may ask for a size thousands of times, so a name from a file must be quick to search.
const MAX_NAME_BYTES: usize = 128;

/// Bytes per element. A name that states its width in bits (`bf16`, `fp8_e4m3`, `int4_wo`) needs no entry here.
pub fn dtype_bytes(dtype: &str) -> Option<f64> {
    if dtype.len() > MAX_NAME_BYTES {
        return None;
    }
    if let Some((_, bytes)) = BLOCK_FORMATS.iter().find(|(name, _)| name.eq_ignore_ascii_case(dtype)) {
        return Some(*bytes);
    }
    let named = [("half", 2.0), ("float", 4.0), ("double", 8.0), ("e4m3", 1.0), ("e5m2", 1.0)];
    if let Some((_, bytes)) = named.iter().find(|(name, _)| name.eq_ignore_ascii_case(dtype)) {
        return Some(*bytes);
    }
    let digits = dtype.split(|next: char| !next.is_ascii_digit()).find(|run| !run.is_empty())?;
    digits.parse::<u8>().ok().filter(|bits| (1..=128).contains(bits)).map(|bits| f64::from(bits) / 8.0)
}

/// The device column that holds the peak rate for this dtype, if there is one.
pub fn peak_rate_column(dtype: &str) -> Option<&'static str> {
    let is_one_of = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(dtype));
    if is_one_of(&["f16", "bf16", "fp16", "float16", "bfloat16", "half"]) {
        Some("tflops_f16")
    } else if is_one_of(&["f32", "fp32", "float32", "float"]) {
        Some("tflops_f32")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::dtype_bytes;

    #[test]
    fn reads_the_width_from_the_name() {
        let found = ["f32", "bfloat16", "fp8_e4m3", "e5m2", "int4_wo", "Q4_K"].map(dtype_bytes);
        assert_eq!(found, [4.0, 2.0, 1.0, 1.0, 0.5, 0.5625].map(Some));
        assert_eq!(["", "sq", "v999", &"f32_".repeat(33)].map(dtype_bytes), [None; 4]);
    }
}
