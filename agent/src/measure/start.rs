//! From options to a station and its packs.

use std::collections::BTreeMap;

use kernelfleet_kernels::rig::Backend as Hardware;
use kernelfleet_kernels::{Pack, PackKind};

use super::command::Runner;
use super::monitor::Monitor;
use super::station::Station;
use super::supervisor::{Recipe, Supervisor};
use super::{Backend, BenchError, BenchOptions, Method, gpus, packs};

pub(super) fn start(options: &BenchOptions) -> Result<(Station, Vec<Pack>), BenchError> {
    let own_packs = packs::load(&options.pack_dirs)?;
    let mut supervisor = open_unit(options, &own_packs)?;
    let identity = supervisor.identity().clone();
    let packs = packs::offered(own_packs, &options.pack_dirs, &identity)?;

    let mut runners = BTreeMap::new();
    for (pack, folder) in packs.iter().zip(&options.pack_dirs).filter(|(pack, _)| pack.kind() == PackKind::Command) {
        // A GPU may allow only one process, and a command may want all of its memory.
        supervisor.rest();
        let runner = Runner::start(pack, &identity, options.cache_dir.as_deref()).map_err(|error| match error {
            BenchError::UnusablePack { cause, .. } => BenchError::UnusablePack { folder: folder.clone(), cause },
            other => other,
        })?;
        runners.insert(pack.name().to_owned(), runner);
    }

    let unwatched = |cause: &String| tracing::warn!("throttling and other processes will go unnoticed: {cause}");
    let is_gpu = Hardware::of(&identity.device) == Hardware::Cuda;
    let monitor = is_gpu.then(|| Monitor::open(&identity.unit).inspect_err(unwatched).ok()).flatten();
    Ok((Station { supervisor, runners, monitor, lasting: Vec::new() }, packs))
}

fn open_unit(options: &BenchOptions, own_packs: &[Pack]) -> Result<Supervisor, BenchError> {
    let open = |hardware| {
        let program = options.worker_program.clone();
        let gpu = options.gpu.as_ref().map(|gpu| gpus::choose(gpu, &gpus::units(&program)?)).transpose()?;
        let method = options.method.map(Into::into).unwrap_or_default();
        Supervisor::start(Recipe { program, hardware, gpu, method, cache_dir: options.cache_dir.clone() })
    };
    let gpu_option = match (&options.gpu, options.method) {
        (Some(_), _) => Some("--gpu"),
        (_, Some(Method::Cold)) => Some("--method cold"),
        (_, Some(Method::Graph)) => Some("--method graph"),
        (None, None | Some(Method::Hot)) => None,
    };
    let all_run_on = |hardware| own_packs.iter().all(|pack| pack.runs_on(hardware));
    match (options.backend, gpu_option) {
        (Backend::Cpu, Some(option)) => Err(BenchError::BadOption(format!("{option} cannot go with --backend cpu"))),
        (Backend::Cpu, None) => open(Hardware::Cpu),
        (Backend::Auto, None) if !all_run_on(Hardware::Cuda) => open(Hardware::Cpu),
        (Backend::Auto, None) if all_run_on(Hardware::Cpu) => open(Hardware::Cuda).or_else(|error| match error {
            BenchError::NoCuda(cause) => {
                tracing::warn!("measuring the CPU, because {cause}");
                open(Hardware::Cpu)
            }
            other => Err(other),
        }),
        (Backend::Auto | Backend::Cuda, _) => open(Hardware::Cuda),
    }
}
