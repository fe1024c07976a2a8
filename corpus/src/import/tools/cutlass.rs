//! The CUTLASS profiler's CSV. GEMM is the built-in `matmul`; other kinds of operation get a derived op.

use std::collections::BTreeMap;

use kernelfleet_ops::{Candidate, Op, ParamValue, Problem, Sample, Status};

use super::derived::DerivedColumns;
use super::{Context, Sink, built_in};
use crate::InputError;
use crate::import::format::CUTLASS_COLUMNS;
use crate::source::Source;
use crate::table::{Row, Table};
use crate::time::TimeUnit;

/// The run and its outcome, and figures that follow from the other columns.
const RUN: [&str; 14] = [
    "Problem",
    "Provider",
    "OperationKind",
    "Operation",
    "Disposition",
    "Status",
    "Runtime",
    "Bytes",
    "Flops",
    "Flops/Byte",
    "GB/s",
    "GFLOPs",
    "min_cc",
    "max_cc",
];
const GEMM: [&str; 6] = ["m", "n", "k", "batch_count", "A", "B"];
/// The starts of the names of columns that describe the kernel and not the problem.
const KERNEL: [&str; 12] = [
    "op_class",
    "accum",
    "cta_",
    "cluster_",
    "stages",
    "warps_",
    "inst_",
    "split_k_",
    "raster_order",
    "swizzle_size",
    "use_pdl",
    "iterator_algorithm",
];

pub(in crate::import) fn read(source: &Source, context: &Context<'_>, sink: &mut dyn Sink) -> Result<(), InputError> {
    let mut table = Table::open(source, &CUTLASS_COLUMNS)?;
    let (kind, runtime) = (table.require("OperationKind")?, table.require("Runtime")?);
    let device = context.device("").map_err(|cause| source.error(cause))?;
    table.learn_notation(&[runtime])?;
    let is_kernel = |column: &usize| KERNEL.iter().any(|start| table.plain_name(*column).starts_with(start));
    let (params, arguments): (Vec<_>, Vec<_>) = table.others(&table.find_all(&RUN)?).into_iter().partition(is_kernel);
    // `block_m` is what the features of `matmul` call the tile.
    let params: Vec<_> = params.into_iter().map(|at| (table.plain_name(at).replace("cta_", "block_"), at)).collect();
    let (derived, gemm) = (DerivedColumns::survey(&table, &arguments)?, table.find_all(&GEMM)?);
    let mut derived_ops = BTreeMap::<String, Op>::new();
    sink.watch_extra();
    table.read_some(|row| {
        let mut sample =
            Sample { device: device.clone(), candidate: candidate(row, &params), ..outcome(row, runtime)? };
        match row.text(kind) {
            "" => Err("`OperationKind` is empty".to_owned()),
            "gemm" => {
                row.keep_in_extra(arguments.iter().filter(|column| !gemm.contains(column)), &mut sample);
                context.emit(sink, built_in("matmul"), Sample { problem: matmul(row)?, ..sample })
            }
            kind => {
                let op = derived_ops.entry(kind.to_owned()).or_insert_with(|| derived.op("cutlass", kind));
                context.emit(sink, op, Sample { problem: derived.problem(row)?, ..sample })
            }
        }
    })
}

fn candidate(row: &Row<'_>, params: &[(String, usize)]) -> Candidate {
    let name = match row.named("provider") {
        "" | "CUTLASS" => row.named("operation").to_owned(),
        provider => format!("{provider}:{}", row.named("operation")),
    };
    let given = params.iter().filter(|(_, column)| !row.text(*column).is_empty());
    Candidate {
        name,
        params: given.map(|(name, column)| (name.clone(), ParamValue::parse(row.text(*column)))).collect(),
    }
}

fn outcome(row: &Row<'_>, runtime: usize) -> Result<Sample, String> {
    let (disposition, status) = (row.named("disposition").to_lowercase(), row.named("status").to_lowercase());
    let mut sample = Sample { method: "cutlass_profiler".to_owned(), ..Sample::default() };
    // A kernel that did not run has a runtime of 0.
    match row.number(runtime)?.filter(|time_ms| *time_ms != 0.0) {
        Some(time_ms) if !matches!(&*disposition, "incorrect" | "failed") && matches!(&*status, "success" | "") => {
            sample.time_us = Some(TimeUnit::Milliseconds.positive_us("Runtime", time_ms)?);
        }
        _ => {
            sample.status = if disposition == "incorrect" { Status::Wrong } else { Status::Failed };
            sample.detail = format!("{disposition}: {status}");
        }
    }
    Ok(sample)
}

fn matmul(row: &Row<'_>) -> Result<Problem, String> {
    let ((dtype, a_layout), (weight_dtype, b_layout)) = (operand(row, "a")?, operand(row, "b")?);
    let is_tf32 = dtype == "f32" && row.named("op_class").contains("tensorop");
    let batch = if row.named("batch_count").is_empty() { 1.0 } else { row.named_number("batch_count")? };
    let dims =
        [("m", row.named_number("m")?), ("n", row.named_number("n")?), ("k", row.named_number("k")?), ("batch", batch)];
    let layout = format!("{a_layout}{b_layout}");
    let math = if is_tf32 { "tf32" } else { "strict" };
    let labels = [("dtype", dtype), ("weight_dtype", weight_dtype), ("layout", &layout), ("math", math)];
    Ok(super::problem("matmul", &dims, &labels))
}

/// The letters are ours, where `n` is row-major. Those in CUTLASS's kernel names follow BLAS, where it is column-major.
fn operand<'a>(row: &'a Row<'_>, name: &str) -> Result<(&'a str, &'a str), String> {
    let fault = || format!("`{}` must be like f16:row, but is `{}`", name.to_uppercase(), row.named(name));
    let (dtype, layout) = row.named(name).split_once(':').ok_or_else(fault)?;
    let layout = match layout {
        "row" => "n",
        "column" => "t",
        other => other,
    };
    Ok((if dtype == "tf32" { "f32" } else { dtype }, layout))
}
