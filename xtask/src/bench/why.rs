//! What the search of `why` costs, as a server's client sees it.

use anyhow::Result;

use super::{
    row,
    run::medians,
    servers::{postgresql, redis},
};

const ROUNDS: usize = 11;
/// No search ends sooner, so the client sees nothing but the search.
const LOAD_SECONDS: u32 = 3;

pub(super) fn cost() -> Result<()> {
    for start in [redis, postgresql] {
        let server = start(LOAD_SECONDS)?;
        let searched = server.under("./datool why --tree", "datool.data");
        let [plain, searched] =
            medians(ROUNDS, [&server.client, &searched], |run| server.rate(run))?;
        let percent = (1.0 - searched / plain) * 100.0;
        let result = format!("{percent:.1}% of {plain:.0} requests a second");
        row(&format!("What `why` costs {}", server.name), &result, "5%", percent <= 5.0);
    }
    Ok(())
}
