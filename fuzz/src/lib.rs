//! The trials live with the selector's tests, which run a few of each.

#[path = "../../selector/tests/api/hostile/damage.rs"]
mod damage;
#[path = "../../selector/tests/api/hostile/parts.rs"]
mod parts;
#[path = "../../selector/tests/api/hostile/seeds.rs"]
mod seeds;
#[path = "../../selector/tests/api/hostile/trial.rs"]
pub mod trial;

/// Beforehand, so that training counts towards no input's time.
pub fn train_seeds() {
    std::sync::LazyLock::force(&seeds::SEEDS);
}
