use std::io::{self, Write};
use std::sync::PoisonError;

use kernelfleet_ops::Sample;
use polars::io::parquet::write::BatchedWriter;
use polars::prelude::{
    Column, CompatLevel, DataFrame, DataType, Float64Chunked, Int64Chunked, IntoColumn, KeyValueMetadata,
    ParquetWriter, Schema, StatisticsOptions, StringChunked,
};
use polars_arrow::array::{MutableBinaryViewArray, PrimitiveArray};
use polars_parquet::write::{Encoding, row_group_iter};

use super::columns::{COLUMNS, Field};
use super::{DIGEST_KEY, VERSION_KEY};
use crate::{BatchId, FORMAT_VERSION};

/// What a writer or a scan holds at once: about 15 MB of samples.
const GROUP_ROWS: usize = 8192;

/// Streams samples into a Parquet file.
pub(crate) struct BatchWriter<'a> {
    id: &'a BatchId,
    writer: BatchedWriter<&'a mut dyn Write>,
    pending: Vec<Sample>,
    written: usize,
}

impl<'a> BatchWriter<'a> {
    pub(crate) fn new(out: &'a mut dyn Write, id: &'a BatchId, digest: &str) -> io::Result<Self> {
        let types = COLUMNS.iter().map(|(name, field)| match field {
            Field::Text(..) => (*name, DataType::String),
            Field::Real(..) => (*name, DataType::Float64),
            Field::Whole(..) => (*name, DataType::Int64),
        });
        let ids = [("sample_id", DataType::String), ("batch_id", DataType::String)];
        let schema: Schema = ids.into_iter().chain(types).map(|(name, dtype)| (name.into(), dtype)).collect();
        let footer = vec![(VERSION_KEY.into(), FORMAT_VERSION.to_string()), (DIGEST_KEY.into(), digest.to_owned())];
        let writer = ParquetWriter::new(out)
            .set_parallel(false)
            .with_statistics(StatisticsOptions::empty())
            .with_key_value_metadata(Some(KeyValueMetadata::from_static(footer)))
            .batched(&schema);
        Ok(Self { id, writer: writer.map_err(io::Error::other)?, pending: Vec::new(), written: 0 })
    }

    pub(crate) fn push(&mut self, sample: Sample) -> io::Result<()> {
        self.pending.push(sample);
        if self.pending.len() == GROUP_ROWS { self.write_group() } else { Ok(()) }
    }

    pub(crate) fn finish(mut self) -> io::Result<()> {
        self.write_group()?;
        self.writer.finish().map(drop).map_err(io::Error::other)
    }

    fn write_group(&mut self) -> io::Result<()> {
        let (id, samples) = (self.id.as_str(), self.pending.as_slice());
        let mut columns = vec![
            text_column("sample_id", self.written..self.written + samples.len(), |row, out| {
                out.extend_from_slice(format!("{id}:{row}").as_bytes());
            }),
            text_column("batch_id", samples.iter(), |_, out| out.extend_from_slice(id.as_bytes())),
        ];
        columns.extend(COLUMNS.iter().map(|(name, field)| {
            match field {
                Field::Text(get, _) => text_column(name, samples.iter(), get),
                Field::Real(get, _) => {
                    Float64Chunked::with_chunk((*name).into(), PrimitiveArray::from_iter(samples.iter().map(get)))
                        .into_column()
                }
                Field::Whole(get, _) => {
                    Int64Chunked::with_chunk((*name).into(), PrimitiveArray::from_iter(samples.iter().map(get)))
                        .into_column()
                }
            }
        }));
        let frame = DataFrame::new(samples.len(), columns).map_err(io::Error::other)?;
        self.written += samples.len();
        self.pending.clear();
        // `write_batch` would build dictionaries in unoptimised code. zstd removes the same repetition, faster.
        let mut file = self.writer.get_writer().lock().unwrap_or_else(PoisonError::into_inner);
        for chunk in frame.iter_chunks(CompatLevel::newest(), false).filter(|chunk| !chunk.is_empty()) {
            let (rows, encodings) = (chunk.len() as u64, vec![vec![Encoding::Plain]; frame.width()]);
            let group =
                row_group_iter(chunk, encodings.into(), file.parquet_schema().fields().to_vec(), file.options());
            file.write(rows, group).map_err(io::Error::other)?;
        }
        Ok(())
    }
}

fn text_column<T>(name: &str, rows: impl ExactSizeIterator<Item = T>, write: impl Fn(T, &mut Vec<u8>)) -> Column {
    let (mut array, mut buffer) = (MutableBinaryViewArray::<str>::with_capacity(rows.len()), Vec::new());
    for row in rows {
        buffer.clear();
        write(row, &mut buffer);
        array.push_value(String::from_utf8_lossy(&buffer));
    }
    StringChunked::with_chunk(name.into(), array.freeze()).into_column()
}
