//! The Lua scripts, each joined to the helpers that it uses.

use std::sync::LazyLock;

pub(crate) struct Script {
    pub source: &'static str,
    sha: LazyLock<String>,
}

impl Script {
    pub(crate) fn sha(&self) -> &str {
        &self.sha
    }
}

macro_rules! scripts {
    ($($name:ident = [$($file:literal),*];)*) => {$(
        pub(crate) static $name: Script = Script {
            source: concat!($(include_str!(concat!("../../lua/", $file, ".lua"))),*),
            sha: LazyLock::new(|| redis::Script::new($name.source).get_hash().to_owned()),
        };
    )*};
}

// Lua makes a function anew each time it passes the definition, so a fast path comes before the
// helpers that it does not need.
scripts! {
    ACQUIRE = [
        "acquire_fast", "lib/batch", "lib/each", "lib/grace", "lib/fence",
        "lib/hold", "lib/recovery", "lib/queue", "lib/grant", "lib/recall", "acquire"
    ];
    RELEASE = [
        "release_fast", "lib/batch",
        "lib/each", "lib/hold", "lib/grace", "lib/recovery", "lib/fence", "lib/queue", "lib/grant",
        "lib/leave", "lib/details", "release"
    ];
    RENEW = ["lib/batch", "lib/each", "lib/hold", "lib/details", "renew"];
    RECLAIM = ["lib/batch", "lib/each", "lib/hold", "lib/grace", "lib/recovery", "reclaim"];
    LOOK = ["lib/batch", "lib/grace", "look"];
    CONVERT = [
        "lib/batch", "lib/each", "lib/hold", "lib/grace", "lib/recovery", "lib/fence", "lib/queue",
        "lib/grant", "lib/recall", "convert"
    ];
    TRANSFER = [
        "lib/batch", "lib/each", "lib/hold", "lib/grace", "lib/recovery", "lib/queue",
        "lib/details", "transfer"
    ];
    RAISE_FENCE = ["lib/batch", "lib/each", "lib/hold", "raise_fence"];
    DESCRIBE = ["lib/batch", "lib/each", "lib/hold", "lib/details", "describe"];
    COMPLETE = [
        "lib/batch", "lib/each", "lib/hold", "lib/grace", "lib/recovery", "lib/fence", "lib/queue",
        "lib/grant", "lib/leave", "lib/details", "lib/record", "lib/standbys", "complete"
    ];
    EXECUTE = [
        "lib/batch", "lib/each", "lib/hold", "lib/grace", "lib/recovery", "lib/fence", "lib/queue",
        "lib/grant", "lib/leave", "lib/details", "lib/record", "lib/standbys", "execute"
    ];
    RECORD = [
        "lib/batch", "lib/each", "lib/hold", "lib/grace", "lib/recovery", "lib/record", "record"
    ];
    INSPECT = [
        "lib/batch", "lib/each", "lib/hold", "lib/queue", "lib/version", "lib/rank", "lib/record",
        "inspect"
    ];
    ROSTER = [
        "lib/batch", "lib/each", "lib/hold", "lib/grace", "lib/recovery", "lib/rank", "roster"
    ];
    PEEK = [
        "lib/batch", "lib/each", "lib/hold", "lib/grace", "lib/recovery", "lib/details", "peek"
    ];
    FORCE_UNLOCK = [
        "lib/batch", "lib/each", "lib/hold", "lib/grace", "lib/recovery", "lib/fence", "lib/queue",
        "lib/grant", "lib/version", "lib/recall", "force_unlock"
    ];
    ARRAY = ["lib/batch", "lib/each", "lib/hold", "array"];
    TRIAL = ["trial"];
    TRIAL_MESSAGE = ["trial_message"];
}
