//! The commands, run as a user runs them. One test binary, because linking is slow.

mod background;
mod fleet;
mod fleet_relay;
mod import;
mod run;
mod sandbox;
