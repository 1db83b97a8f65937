//! The launcher's side of PMI-1: a key-value store and a barrier. It does no I/O.

use std::collections::HashMap;

use crate::message::field;

/// How far a rank has come in the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Started,
    Joined,
    InBarrier,
    Finalized,
}

/// What the launcher must do about a request.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Reply(String),
    /// Send this to every rank.
    Broadcast(&'static str),
    /// Nothing yet: the rank waits for the others.
    Wait,
    /// End the job with this exit code.
    Abort(i32),
    /// The request is not one that this launcher serves.
    Refuse,
}

pub(crate) struct Server {
    store: HashMap<String, String>,
    stages: Vec<Stage>,
}

impl Server {
    pub(crate) fn new(ranks: usize) -> Self {
        // From this MPICH learns that all ranks share one node.
        let mapping = ("PMI_process_mapping".to_owned(), format!("(vector,(0,1,{ranks}))"));
        Self { store: HashMap::from([mapping]), stages: vec![Stage::Started; ranks] }
    }

    pub(crate) fn stages(&self) -> &[Stage] {
        &self.stages
    }

    pub(crate) fn handle(&mut self, rank: usize, request: &str) -> Action {
        self.serve(rank, request).unwrap_or(Action::Refuse)
    }

    fn serve(&mut self, rank: usize, request: &str) -> Option<Action> {
        let reply = match field(request, "cmd")? {
            "init" => {
                self.stages[rank] = Stage::Joined;
                let code = if field(request, "pmi_version")? == "1" { 0 } else { -1 };
                format!("response_to_init pmi_version=1 pmi_subversion=1 rc={code}")
            }
            "get_maxes" => "maxes kvsname_max=256 keylen_max=64 vallen_max=1024".to_owned(),
            "get_appnum" => "appnum appnum=0".to_owned(),
            "get_universe_size" => format!("universe_size size={}", self.stages.len()),
            // MPICH names its shared memory after this, so it must differ between live jobs.
            "get_my_kvsname" => format!("my_kvsname kvsname=farside_{}", std::process::id()),
            "put" => {
                let (key, value) = (field(request, "key")?, field(request, "value")?);
                self.store.insert(key.to_owned(), value.to_owned());
                "put_result rc=0 msg=success".to_owned()
            }
            "get" => match self.store.get(field(request, "key")?) {
                Some(value) => format!("get_result rc=0 msg=success value={value}"),
                None => "get_result rc=-1 msg=key_not_found value=unknown".to_owned(),
            },
            "barrier_in" => return Some(self.enter_barrier(rank)),
            "finalize" => {
                self.stages[rank] = Stage::Finalized;
                "finalize_ack".to_owned()
            }
            "abort" => return Some(Action::Abort(field(request, "exitcode")?.parse().ok()?)),
            _ => return None,
        };
        Some(Action::Reply(format!("cmd={reply}\n")))
    }

    fn enter_barrier(&mut self, rank: usize) -> Action {
        self.stages[rank] = Stage::InBarrier;
        if self.stages.iter().any(|&stage| stage != Stage::InBarrier) {
            return Action::Wait;
        }
        self.stages.fill(Stage::Joined);
        Action::Broadcast("cmd=barrier_out\n")
    }
}
