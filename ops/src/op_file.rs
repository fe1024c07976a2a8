//! Op files: the TOML form of an [`Op`].

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{DefaultValue, Formula, FormulaError, Op, OpError, toml_file};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OpFile {
    name: String,
    dims: Vec<String>,
    #[serde(default)]
    labels: Vec<String>,
    #[serde(default)]
    defaults: BTreeMap<String, DefaultValue>,
    flops: Located,
    bytes: Located,
    #[serde(default)]
    features: BTreeMap<String, Located>,
}

type Located = toml::Spanned<FormulaText>;

#[derive(Deserialize)]
#[serde(untagged, expecting = "a formula must be a string or a number")]
enum FormulaText {
    Text(String),
    Number(f64),
}

#[derive(Debug, thiserror::Error)]
pub enum OpFileError {
    #[error("{0}")]
    Syntax(String),
    #[error("line {line}: bad formula for `{field}`: {cause}")]
    Formula { line: usize, field: String, cause: FormulaError },
    #[error("line {line}: {cause}")]
    UnknownName { line: usize, cause: OpError },
    #[error(transparent)]
    Invalid(OpError),
}

impl Op {
    /// Parses and validates an op file. `is_device_column` is as in [`Op::validate`].
    pub fn from_toml(text: &str, is_device_column: impl Fn(&str) -> bool) -> Result<Op, OpFileError> {
        let line_at = |offset| toml_file::line_at(text, offset);
        let file: OpFile = toml_file::parse(text).map_err(OpFileError::Syntax)?;
        let formula = |field: &str, located: &Located| {
            let parsed = match located.get_ref() {
                FormulaText::Text(text) => text.parse::<Formula>(),
                FormulaText::Number(number) => number.to_string().parse(),
            };
            let line = line_at(located.span().start);
            parsed.map_err(|cause| OpFileError::Formula { line, field: field.to_owned(), cause })
        };
        let mut features: Vec<_> = file.features.iter().collect();
        features.sort_by_key(|(_, located)| located.span().start);
        let features = features.into_iter().map(|(name, located)| Ok((name.clone(), formula(name, located)?)));
        let op = Op {
            flops: formula("flops", &file.flops)?,
            bytes: formula("bytes", &file.bytes)?,
            features: features.collect::<Result<_, _>>()?,
            name: file.name,
            dims: file.dims,
            labels: file.labels,
            defaults: file.defaults,
        };
        match op.validate(is_device_column) {
            Ok(()) => Ok(op),
            Err(cause @ OpError::UnknownName { field, .. }) => {
                let located = if field == "flops" { &file.flops } else { &file.bytes };
                Err(OpFileError::UnknownName { line: line_at(located.span().start), cause })
            }
            Err(cause) => Err(OpFileError::Invalid(cause)),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::Op;

    const HEAD: &str = "name = 'scan'\ndims = ['n']\nflops = 0\n";

    fn parse(tail: &str) -> Result<Op, String> {
        Op::from_toml(&format!("{HEAD}{tail}"), |_| false).map_err(|error| error.to_string())
    }

    #[test]
    fn features_keep_the_order_of_the_file() {
        let op = parse("bytes = '8 * n'\n[features]\nz = 'n / 2'\na = 'z + 1'").unwrap();
        assert_eq!(op.features.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>(), ["z", "a"]);
    }

    #[test]
    fn a_missing_key_is_named_and_blames_no_line() {
        for tail in ["", "[features]\nbytes = '8 * n'"] {
            assert!(parse(tail).unwrap_err().starts_with("the key `bytes` is missing"));
        }
    }

    #[test]
    fn errors_give_the_line() {
        assert_eq!(parse("bytes = '8 * m'").unwrap_err(), "line 4: unknown name `m` in bytes = \"8 * m\"");
        assert!(parse("bytes = '8 *'").unwrap_err().starts_with("line 4: bad formula for `bytes`: expected a number"));
        assert!(parse("bytes = 'n'\nlables = []").unwrap_err().starts_with("line 5: unknown field `lables`"));
    }
}
