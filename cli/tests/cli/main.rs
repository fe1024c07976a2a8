//! The commands, run as a user runs them. One test binary, because linking is slow.

mod background;
mod calibrate;
mod fleet;
mod fleet_relay;
mod import;
mod predict;
mod release;
mod released;
mod report;
mod run;
mod sandbox;
mod select;
mod synthetic;
mod train;
