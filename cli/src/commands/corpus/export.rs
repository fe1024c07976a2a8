use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use kernelfleet_corpus::{Corpus, Export, csv_text};
use kernelfleet_ops::ParamValue;

use crate::failure::{Failure, Outcome};
use crate::inputs::OrCorpusFailure;

pub fn run(corpus: &Corpus, op: &str, json: bool) -> Outcome {
    let catalog = corpus.catalog().or_corpus_failure()?;
    let op = catalog.ops.get(op).ok_or_else(|| {
        let held = Vec::from_iter(catalog.ops.keys().cloned()).join(", ");
        Failure::bad_input(format!("the corpus has no op `{op}`; it has: {held}"))
    })?;
    let export = corpus.export(op).or_corpus_failure()?;
    if json { export_json(&export) } else { export_csv(&export) }
}

fn export_csv(export: &Export<'_>) -> Outcome {
    // As an I/O error, a closed pipe is recognised as no failure.
    let unwrapped = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    };
    let text = |cell: &Option<ParamValue>| match cell {
        Some(ParamValue::Text(text)) => csv_text(text).into_owned(),
        Some(number) => number.to_string(),
        None => String::new(),
    };
    let mut out = csv::Writer::from_writer(io::stdout().lock());
    out.write_record(export.columns()).map_err(unwrapped)?;
    export.rows(|cells| out.write_record(cells.iter().map(text)).map_err(unwrapped)).or_corpus_failure()??;
    Ok(out.flush()?)
}

/// One object a line, written as it is read: an export may be larger than memory.
fn export_json(export: &Export<'_>) -> Outcome {
    let (mut out, mut separator) = (BufWriter::new(io::stdout().lock()), "");
    write!(out, "[")?;
    let write_row = |cells: &[Option<ParamValue>]| {
        let object = serde_json::to_string(&export.columns().zip(cells).collect::<BTreeMap<_, _>>())?;
        write!(out, "{}\n{object}", std::mem::replace(&mut separator, ","))
    };
    export.rows(write_row).or_corpus_failure()??;
    writeln!(out, "\n]")?;
    Ok(out.flush()?)
}
