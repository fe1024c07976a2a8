//! The advisor, as a user of the library calls it.

mod adaptive;
mod estimates;
mod models;
mod recommend;
mod simulated_server;
mod workload;
