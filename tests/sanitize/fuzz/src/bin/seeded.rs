//! Runs a target on random inputs from fixed seeds. Unlike libFuzzer's, they are the same in every run.

use std::process::ExitCode;

use farside_fuzz::TARGETS;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let chosen = match &arguments[..] {
        [list] if list == "--list" => {
            TARGETS.iter().for_each(|(name, _)| println!("{name}"));
            return ExitCode::SUCCESS;
        }
        [name, runs] => TARGETS.iter().find(|(known, _)| known == name).zip(runs.parse().ok()),
        _ => None,
    };
    let Some(((_, target), runs)) = chosen else {
        eprintln!("usage: seeded --list | TARGET RUNS");
        return 2.into();
    };
    for seed in 0..runs {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut input = vec![0; rng.usize(..1024)];
        rng.fill(&mut input);
        if std::panic::catch_unwind(|| target(&input)).is_err() {
            eprintln!("seed {seed} gives the input {}", hex::encode(input));
            return ExitCode::FAILURE;
        }
    }
    println!("note: {runs} inputs");
    ExitCode::SUCCESS
}
