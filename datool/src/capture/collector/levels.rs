//! Brings the trace to the level that the governor wants, and puts the kernel's counts into the stream.
//!
//! A level is lowered at once, and its hooks go afterwards. It is raised only when the supervisor has attached its
//! hooks. So the stream never expects an event that no hook could have sent.

use std::time::Duration;

use anyhow::Result;

use crate::{
    capture::{
        host::KernelClock,
        kernel::levels::LevelMaps,
        pace::{Pace, PeriodicTask},
        stream::Reader,
        supervisor::Order,
    },
    event::{CoverageChange, Level, Note},
};

/// How often the counts are read.
const COUNTS_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct Levels {
    pub(super) maps: LevelMaps,
    clock: KernelClock,
    pub(super) present: Level,
    /// The level that the supervisor was last told to prepare, and how many such orders it has had.
    ordered: Level,
    orders: u64,
    reading_counts: PeriodicTask,
}

impl Levels {
    pub(super) fn new(maps: LevelMaps) -> Self {
        Self {
            maps,
            clock: KernelClock::new(),
            present: Level::Full,
            ordered: Level::Full,
            orders: 0,
            reading_counts: PeriodicTask::default(),
        }
    }

    /// Whether hooks are being attached for a level that is yet to begin.
    pub(super) fn is_rising(&self) -> bool {
        self.ordered > self.present
    }

    /// Takes the next step towards the wanted level. Returns the order that this needs, if any.
    pub(super) fn approach(&mut self, wanted: Level, reader: &mut Reader) -> Result<Option<Order>> {
        for (key, site) in reader.take_new_listeners() {
            self.maps.add_listener(key, site);
        }
        if let Some(start) = self.reading_counts.start().filter(|_| self.present == Level::Counts) {
            self.pass_on_counts(reader)?;
            self.reading_counts.end(start, COUNTS_INTERVAL, Pace::BRISK);
        }
        let is_prepared = self.ordered == wanted && reader.prepared_levels() == self.orders;
        if wanted < self.present || (wanted > self.present && is_prepared) {
            self.change_to(wanted, reader)?;
        }
        if self.ordered == wanted {
            return Ok(None);
        }
        if self.ordered == Level::Off {
            self.maps.distrust_stamps_before(self.clock.now_ns())?;
        }
        self.ordered = wanted;
        self.orders += 1;
        Ok(Some(Order::PrepareLevel(wanted)))
    }

    fn change_to(&mut self, level: Level, reader: &mut Reader) -> Result<()> {
        // The stream hears of a lower level before it holds, and of a higher one only afterwards.
        let before_ns = self.clock.now_ns();
        self.maps.set_level(level, before_ns)?;
        if level == Level::Off {
            self.pass_on_unanswered(before_ns, reader)?;
        }
        let time_ns = if level == Level::Full { self.clock.now_ns() } else { before_ns };
        reader
            .add_note(time_ns, Note::Coverage { time_ns, change: CoverageChange::Level { level } });
        if std::mem::replace(&mut self.present, level) == Level::Counts {
            self.pass_on_counts(reader)?;
        }
        Ok(())
    }

    /// The timing of requests has ended at this moment, so their events come just before it.
    fn pass_on_unanswered(&self, end_ns: u64, reader: &mut Reader) -> Result<()> {
        for (site, row) in self.maps.unanswered_turns()? {
            reader.add_unanswered_turn(site, &row, end_ns - 1);
        }
        Ok(())
    }

    fn pass_on_counts(&mut self, reader: &mut Reader) -> Result<()> {
        let time_ns = self.clock.now_ns();
        for counted in self.maps.take_counts(time_ns)? {
            reader.add_note(time_ns, Note::Counted(counted));
        }
        Ok(())
    }

    /// Call it just before the gate closes, which would not stop the counting.
    pub(super) fn end(&mut self, reader: &mut Reader) -> Result<()> {
        // A trace that has never left the full level has nothing withheld or counted.
        if self.orders == 0 || self.present == Level::Off {
            return Ok(());
        }
        let end_ns = self.clock.now_ns();
        self.maps.set_level(Level::Off, end_ns)?;
        self.pass_on_unanswered(end_ns, reader)?;
        self.pass_on_counts(reader)
    }
}
