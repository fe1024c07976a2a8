//! The commands, run as a user runs them. One test binary, because linking is slow.

mod analysis;
mod background;
mod bench;
mod calibrate;
mod calibrate_measure;
mod corpus;
mod campaign;
mod doctor;
mod fleet;
mod fleet_relay;
mod import;
mod own_ops;
mod pack;
mod pack_commands;
mod predict;
mod release;
mod released;
mod report;
mod run;
mod sandbox;
mod select;
mod synthetic;
mod train;
