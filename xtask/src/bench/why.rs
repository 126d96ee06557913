//! What the search of `why` costs, as a server's client sees it.

use anyhow::Result;

use super::{
    row,
    run::medians,
    servers::{postgresql, redis},
};

const ROUNDS: usize = 7;
/// No search ends sooner, so the client sees nothing but the search.
const LOAD_SECONDS: u32 = 3;

/// With one client, datool has a core to itself. With more, the server and its clients keep two busy.
pub(super) fn cost() -> Result<()> {
    for start in [redis, postgresql] {
        let mut server = start(LOAD_SECONDS)?;
        for (load, client) in
            [("with one client", server.lone_client.clone()), ("flat out", server.client.clone())]
        {
            server.client = client;
            let searched = server.under("./datool why --tree", "datool.data");
            let [plain, searched] =
                medians(ROUNDS, [&server.client, &searched], |run| server.rate(run))?;
            let percent = (1.0 - searched / plain) * 100.0;
            let result = format!("{percent:.1}% of {plain:.0} requests a second");
            row(&format!("What `why` costs {}, {load}", server.name), &result);
        }
    }
    Ok(())
}
