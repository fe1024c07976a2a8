use std::fs;

use kernelfleet_proto::{message, v1};

use super::format::{Unreadable, decode, encode};
use super::{Spool, SpoolError};

fn samples() -> Vec<v1::Sample> {
    vec![message!(v1::Sample { device: "gpu".into(), time_us: Some(2.0) })]
}

#[test]
fn a_batch_comes_back_the_same_until_it_is_removed() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Spool::open(folder.path());
    let mut spool = open().unwrap();
    assert!(matches!(open(), Err(SpoolError::InUse(_))));
    spool.push(samples()).unwrap();
    let batch = spool.front().unwrap().unwrap();
    assert_eq!(batch.samples, samples());
    // Unlocked by hand: a process that another test is starting may hold a copy of the descriptor for a moment.
    spool._lock.unlock().unwrap();
    let mut spool = open().unwrap();
    assert_eq!(spool.front().unwrap(), Some(batch));
    spool.remove_front().unwrap();
    spool._lock.unlock().unwrap();
    assert_eq!(open().unwrap().waiting(), 0);
}

#[test]
fn every_truncation_and_every_damaged_byte_is_noticed() {
    let bytes = encode(&message!(v1::ReportBatchRequest { batch_id: "a".into(), samples: samples() }));
    for index in 0..bytes.len() {
        assert_eq!(decode(&bytes[..index]), Err(Unreadable::Torn));
        let mut damaged = bytes.clone();
        damaged[index] ^= 0x10;
        assert!(decode(&damaged).is_err(), "byte {index}");
    }
}

#[test]
fn a_torn_file_is_set_aside_and_a_newer_one_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    fs::write(path("a.partial"), b"KFSPOOL\n\x01\0\0\0abc").unwrap();
    let mut spool = Spool::open(folder.path()).unwrap();
    spool.push(samples()).unwrap();
    assert_eq!(spool.front().unwrap().unwrap().samples, samples());
    assert_eq!(fs::read_to_string(path("set-aside/a.txt")).unwrap(), "the file is torn\n");
    assert!(path("set-aside/a.partial").exists());

    fs::create_dir(path("new")).unwrap();
    fs::write(path("new/b.batch"), b"KFSPOOL\n\x02\0\0\0").unwrap();
    let error = Spool::open(&path("new")).unwrap().front().unwrap_err().to_string();
    assert!(error.contains("spool version 2") && path("new/b.batch").exists(), "{error}");
}
