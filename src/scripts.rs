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
    ($($name:ident = [$($helper:literal),*] + $file:literal;)*) => {$(
        pub(crate) static $name: Script = Script {
            source: concat!(
                $(include_str!(concat!("../lua/lib/", $helper, ".lua")),)*
                include_str!(concat!("../lua/", $file, ".lua")),
            ),
            sha: LazyLock::new(|| redis::Script::new($name.source).get_hash().to_owned()),
        };
    )*};
}

scripts! {
    ACQUIRE = ["batch", "hold", "grant", "queue"] + "acquire";
    RELEASE = ["batch", "hold", "grant", "queue"] + "release";
    RENEW = ["batch", "hold"] + "renew";
    CONVERT = ["batch", "hold", "grant", "queue"] + "convert";
    TRANSFER = ["batch", "hold", "grant", "queue"] + "transfer";
    RAISE_FENCE = ["batch", "hold", "grant"] + "raise_fence";
    INSPECT = ["batch", "hold", "grant", "queue", "version"] + "inspect";
    FORCE_UNLOCK = ["batch", "hold", "grant", "queue", "version"] + "force_unlock";
    ARRAY = ["batch", "hold"] + "array";
}
