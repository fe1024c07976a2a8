//! The advisor, as a user of the library calls it.

mod adaptive;
mod recommend;
mod simulated_server;
mod estimates;
mod models;
mod workload;
