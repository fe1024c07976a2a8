//! The corpus's log of what operators asked for.

use serde::{Deserialize, Serialize};

use crate::campaign::CampaignSpec;

pub(crate) const LOG: &str = "campaigns";
const FORMAT_VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Event {
    /// Its id is [`campaign_id`] of the record's number.
    Submit(CampaignSpec),
    Cancel {
        campaign_id: u64,
    },
}

#[derive(Serialize, Deserialize)]
struct Record<E> {
    format_version: u64,
    event: E,
}

/// Ids start at 1, since protobuf cannot tell 0 from absent.
pub(crate) fn campaign_id(record_number: u64) -> u64 {
    record_number + 1
}

impl Event {
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(&Record { format_version: FORMAT_VERSION, event: self }).expect("every key is a string")
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, String> {
        let damaged = |error| format!("it is damaged: {error}");
        let found = serde_json::from_slice::<Record<serde::de::IgnoredAny>>(bytes).map_err(damaged)?.format_version;
        if found > FORMAT_VERSION {
            return Err(format!("it has format version {found}, but this kernelfleet reads up to {FORMAT_VERSION}"));
        }
        serde_json::from_slice::<Record<Self>>(bytes).map(|record| record.event).map_err(damaged)
    }
}

#[cfg(test)]
mod tests {
    use super::Event;

    #[test]
    fn a_newer_record_is_refused_by_its_version() {
        let bytes = Event::Cancel { campaign_id: 3 }.encode();
        assert_eq!(bytes, br#"{"format_version":1,"event":{"cancel":{"campaign_id":3}}}"#);
        let error = Event::decode(br#"{"format_version":2,"event":"novel"}"#).err().unwrap();
        assert!(error.contains("format version 2"), "{error}");
    }
}
