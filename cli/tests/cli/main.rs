//! The commands, run as a user runs them. One test binary, because linking is slow.

mod analysis;
mod background;
mod bench;
mod calibrate;
mod calibrate_measure;
mod campaign;
mod corpus;
mod doctor;
mod fleet;
mod fleet_relay;
mod import;
mod own_ops;
mod pack;
mod pack_commands;
mod partial;
mod predict;
mod refine;
mod release;
mod released;
mod replay;
mod report;
mod run;
mod sandbox;
mod select;
mod synthetic;
mod train;
