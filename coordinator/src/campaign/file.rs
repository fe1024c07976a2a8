//! Campaign files: the TOML form of a campaign.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use kernelfleet_corpus::read_op;
use kernelfleet_ops::{ParamValue, toml_file};
use kernelfleet_proto::{message, v1};
use serde::Deserialize;
use toml::Spanned;

/// Room for a grid with one axis of the most problems that a campaign may have.
const MAX_FILE_BYTES: usize = 4 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CampaignFile {
    name: String,
    #[serde(default)]
    packs: Vec<String>,
    #[serde(default)]
    devices: Vec<String>,
    repeats: Option<u32>,
    budget: Option<Budget>,
    #[serde(default)]
    measure: Vec<MeasureTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MeasureTable {
    op: Spanned<String>,
    packs: Option<Vec<String>>,
    grid: BTreeMap<String, Axis>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number, a string, or a list of them")]
enum Axis {
    Many(Vec<ParamValue>),
    One(ParamValue),
}

#[derive(Deserialize)]
#[serde(try_from = "ParamValue")]
struct Budget(std::time::Duration);

impl TryFrom<ParamValue> for Budget {
    type Error = &'static str;

    fn try_from(value: ParamValue) -> Result<Self, Self::Error> {
        let duration = humantime::parse_duration(&value.to_string());
        duration.map(Self).map_err(|_| "expected a duration with its unit, such as \"90s\" or \"2h\"")
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct CampaignFileError {
    path: PathBuf,
    cause: String,
}

/// Checks the file's form. The coordinator checks its meaning, since only the corpus knows every op.
pub fn read_campaign(path: &Path) -> Result<v1::Campaign, CampaignFileError> {
    let campaign = read_text(path).and_then(|text| parse(&text, path.parent().unwrap_or(path)));
    campaign.map_err(|cause| CampaignFileError { path: path.to_owned(), cause })
}

fn read_text(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
    if read.map_err(|error| error.to_string())? > MAX_FILE_BYTES {
        return Err(format!("the file is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20));
    }
    String::from_utf8(bytes).map_err(|error| format!("save the file as UTF-8: {error}"))
}

/// Op files are looked for in `folder`.
pub(crate) fn parse(text: &str, folder: &Path) -> Result<v1::Campaign, String> {
    let locate = |offset: usize, cause: &str| toml_file::locate(text, offset, cause);
    let file: CampaignFile = toml_file::parse(text)?;
    let measures = file.measure.into_iter().map(|table| {
        let name = table.op.get_ref();
        let definition = name.ends_with(".toml").then(|| read_op(&folder.join(name), |_| true)).transpose();
        let definition = definition.map_err(|cause| locate(table.op.span().start, &cause.to_string()))?;
        Ok(message!(v1::Measure {
            op: definition.as_ref().map_or(name, |op| &op.name).clone(),
            definition: definition.map(Into::into),
            packs: table.packs.as_ref().unwrap_or(&file.packs).iter().map(|text| pack_choice(text)).collect(),
            grid: table.grid.into_iter().map(|(name, axis)| (name, axis.into())).collect(),
        }))
    });
    Ok(message!(v1::Campaign {
        measures: measures.collect::<Result<_, String>>()?,
        name: file.name,
        devices: file.devices,
        repeats: file.repeats,
        budget_s: file.budget.map(|budget| budget.0.as_secs_f64()),
    }))
}

fn pack_choice(text: &str) -> v1::PackChoice {
    let (name, revision) = text.split_once('@').unwrap_or((text, ""));
    message!(v1::PackChoice { name: name.into(), revision: revision.into() })
}

impl From<Axis> for v1::ValueList {
    fn from(axis: Axis) -> Self {
        let values = match axis {
            Axis::Many(values) => values,
            Axis::One(value) => vec![value],
        };
        message!(v1::ValueList { values: values.into_iter().map(Into::into).collect() })
    }
}
