//! The columns that say which problem and which candidate a row is about, and the tables that hold only those.

use std::path::Path;

use kernelfleet_ops::{Candidate, Op, ParamValue, Problem};

use super::number::Notation;
use super::{Row, Table};
use crate::InputError;
use crate::source::Source;

/// A table of problems and candidates to predict.
#[derive(Clone, Debug, PartialEq)]
pub struct QueryTable {
    pub columns: Vec<String>,
    pub rows: Vec<Query>,
}

/// One row of a [`QueryTable`]. `device`, `stack` and `method` are empty where the table does not give them.
#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    /// The row's number, for messages.
    pub row: usize,
    /// As in the file, one for each column.
    pub cells: Vec<String>,
    pub device: String,
    pub problem: Problem,
    pub candidate: Candidate,
    pub stack: String,
    pub method: String,
}

/// The problems of a shapes table, in its order and with its repeats.
pub fn read_problems(path: &Path, op: &Op) -> Result<Vec<Problem>, InputError> {
    let source = Source::read(path)?;
    let (mut table, shape) = ShapeColumns::open(&source, op)?;
    table.learn_notation(&shape.numeric())?;
    let mut problems = Vec::new();
    table.read_some(|row| shape.problem(row).map(|problem| problems.push(problem)))?;
    Ok(problems)
}

/// The same, each with its `count`, as the selector's miss table has it: 1 where there is none.
pub fn read_counted_problems(path: &Path, op: &Op) -> Result<Vec<(Problem, f64)>, InputError> {
    let source = Source::read(path)?;
    let (mut table, shape) = ShapeColumns::open(&source, op)?;
    let counts = table.find("count")?.filter(|column| !shape.used().contains(column));
    table.learn_notation(&Vec::from_iter(shape.numeric().into_iter().chain(counts)))?;
    let mut problems = Vec::new();
    table.read_some(|row| {
        let count = row.number(counts)?.unwrap_or(1.0);
        if !(0.0..=u64::MAX as f64).contains(&count) {
            return Err(format!("`count` must be a number of requests, but is `{}`", row.text(counts)));
        }
        shape.problem(row).map(|problem| problems.push((problem, count)))
    })?;
    Ok(problems)
}

pub fn read_queries(path: &Path, op: &Op) -> Result<QueryTable, InputError> {
    let source = Source::read(path)?;
    let (mut table, shape) = ShapeColumns::open(&source, op)?;
    let (device, stack, method) = (table.find("device")?, table.find("stack")?, table.find("method")?);
    table.learn_notation(&shape.numeric())?;
    let mut rows = Vec::new();
    table.read(|row| {
        rows.push(Query {
            row: row.number,
            cells: row.cells.to_vec(),
            device: row.text(device).to_owned(),
            problem: shape.problem(row)?,
            candidate: shape.candidate(row),
            stack: row.text(stack).to_owned(),
            method: row.text(method).to_owned(),
        });
        Ok(())
    })?;
    Ok(QueryTable { columns: table.columns, rows })
}

pub(super) struct ShapeColumns<'a> {
    op: &'a Op,
    dims: Vec<(&'a str, usize)>,
    labels: Vec<(&'a str, usize)>,
    candidate: Option<usize>,
    params: Vec<(String, usize)>,
}

impl<'a> ShapeColumns<'a> {
    pub(super) fn open(source: &'a Source, op: &'a Op) -> Result<(Table<'a>, Self), InputError> {
        let fields: Vec<&str> = op.dims.iter().chain(&op.labels).map(String::as_str).collect();
        let common = ["device", "candidate", "time_ns", "time_us", "time_ms", "time_s"];
        let table = Table::open(source, &[fields.as_slice(), &common].concat())?;
        let shape = Self::find(&table, op, &fields)?;
        Ok((table, shape))
    }

    /// `fields` are the dims and labels of every op that the table may hold.
    pub(super) fn find(table: &Table<'_>, op: &'a Op, fields: &[&str]) -> Result<Self, InputError> {
        let (mut dims, mut labels) = (Vec::new(), Vec::new());
        for name in op.dims.iter().chain(&op.labels).map(String::as_str) {
            match table.find_beside(name, fields)? {
                Some(column) if op.has_dim(name) => dims.push((name, column)),
                Some(column) => labels.push((name, column)),
                None if op.has_label(name) || op.defaults.contains_key(name) => {}
                None => return Err(table.missing(&format!("`{name}`, which {} needs", op.name))),
            }
        }
        Ok(Self { op, dims, labels, candidate: table.find("candidate")?, params: param_columns(table)? })
    }

    pub(super) fn numeric(&self) -> Vec<usize> {
        self.dims.iter().map(|(_, column)| *column).collect()
    }

    pub(super) fn used(&self) -> Vec<usize> {
        let fields = self.dims.iter().chain(&self.labels).map(|(_, column)| *column);
        fields.chain(self.candidate).chain(self.params.iter().map(|(_, column)| *column)).collect()
    }

    pub(super) fn problem(&self, row: &Row<'_>) -> Result<Problem, String> {
        let mut problem = Problem { op: self.op.name.clone(), ..Problem::default() };
        for (name, column) in &self.dims {
            problem.dims.extend(row.number(*column)?.map(|value| ((*name).to_owned(), value)));
        }
        for (name, column) in &self.labels {
            problem.labels.insert((*name).to_owned(), row.text(*column).to_owned());
        }
        self.op.complete(problem).map_err(|error| error.to_string())
    }

    pub(super) fn candidate(&self, row: &Row<'_>) -> Candidate {
        // Elsewhere `128,128` is more likely a tile than a number.
        let has_decimal_commas = row.table.notation == Notation::Comma;
        let value = |column: usize| match has_decimal_commas.then(|| row.number(column)) {
            Some(Ok(Some(number))) => ParamValue::Number(number),
            _ => ParamValue::parse(row.text(column)),
        };
        let params = self.params.iter().filter(|(_, column)| !row.text(*column).is_empty());
        let params = params.map(|(name, column)| (name.clone(), value(*column))).collect();
        Candidate { name: row.text(self.candidate).to_owned(), params }
    }
}

/// `param_BLOCK_M` keeps its capitals, as kernels and formulas tell them apart; `Param Block M` is a heading.
fn param_columns(table: &Table<'_>) -> Result<Vec<(String, usize)>, InputError> {
    let name_at = |column: usize| {
        let name = table.columns[column].strip_prefix("param_").filter(|name| !name.is_empty());
        name.or_else(|| table.plain_columns[column].strip_prefix("param_"))
    };
    let params: Vec<_> = (0..table.columns.len()).filter_map(|at| Some((name_at(at)?.to_owned(), at))).collect();
    for (name, _) in &params {
        table.only(params.iter().filter(|(other, _)| other == name).map(|(_, at)| *at), &format!("param_{name}"))?;
    }
    Ok(params)
}
