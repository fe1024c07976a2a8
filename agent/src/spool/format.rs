//! The bytes of a spool file: `KFSPOOL\n`, a little-endian `u32` version, the SHA-256 of the rest, and the request.

use kernelfleet_proto::v1::ReportBatchRequest;
use prost::Message;
use sha2::{Digest, Sha256};

const MAGIC: &[u8; 8] = b"KFSPOOL\n";
pub(super) const VERSION: u32 = 1;

#[derive(Debug, PartialEq)]
pub(super) enum Unreadable {
    Torn,
    Newer(u32),
}

pub(super) fn encode(batch: &ReportBatchRequest) -> Vec<u8> {
    let payload = batch.encode_to_vec();
    [&MAGIC[..], &VERSION.to_le_bytes(), &Sha256::digest(&payload), &payload].concat()
}

pub(super) fn decode(bytes: &[u8]) -> Result<ReportBatchRequest, Unreadable> {
    let (version, rest) = bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk).ok_or(Unreadable::Torn)?;
    let version = u32::from_le_bytes(*version);
    if version > VERSION {
        return Err(Unreadable::Newer(version));
    }
    match rest.split_first_chunk::<32>() {
        Some((digest, payload)) if Sha256::digest(payload)[..] == digest[..] => {
            ReportBatchRequest::decode(payload).map_err(|_| Unreadable::Torn)
        }
        _ => Err(Unreadable::Torn),
    }
}
