//! Sends a request that is already encoded, so that the generator spends its share of the CPU on little but the wire.

use kernelfleet_proto::v1::ReportBatchResponse;
use prost::Message;
use prost::bytes::{BufMut, Bytes};
use tonic::client::Grpc;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::Channel;
use tonic::{Request, Response, Status};

pub async fn report_batch(channel: Channel, batch: Bytes) -> Result<Response<ReportBatchResponse>, Status> {
    let mut client = Grpc::new(channel);
    client.ready().await.map_err(|error| Status::unavailable(error.to_string()))?;
    let path = PathAndQuery::from_static("/kernelfleet.v1.AgentService/ReportBatch");
    client.unary(Request::new(batch), path, AsItIs).await
}

struct AsItIs;

impl Codec for AsItIs {
    type Encode = Bytes;
    type Decode = ReportBatchResponse;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for AsItIs {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, batch: Bytes, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put_slice(&batch);
        Ok(())
    }
}

impl Decoder for AsItIs {
    type Item = ReportBatchResponse;
    type Error = Status;

    fn decode(&mut self, bytes: &mut DecodeBuf<'_>) -> Result<Option<ReportBatchResponse>, Status> {
        ReportBatchResponse::decode(bytes).map(Some).map_err(|error| Status::internal(error.to_string()))
    }
}
