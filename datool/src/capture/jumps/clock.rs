//! Turns readings of the time-stamp counter into the time that the kernel's events have.
//!
//! That time follows the counter at a rate which the kernel keeps adjusting. So both are read together
//! about once in each drain, and a hit's time is interpolated between the readings around it.

use crate::capture::host::KernelClock;

/// About a millisecond.
const READING_INTERVAL_TICKS: u64 = 1 << 21;
const MAX_READINGS: usize = 1 << 14;

#[derive(Clone, Copy)]
struct Reading {
    ticks: u64,
    ns: u64,
}

/// The time between two readings.
#[derive(Clone, Default)]
pub(super) struct Stretch {
    start_ticks: u64,
    length_ticks: u64,
    start_ns: u64,
    /// With [`FRACTION_BITS`] after the point.
    ns_per_tick: u64,
}

const FRACTION_BITS: u32 = 40;

impl Stretch {
    fn between(start: Reading, end: Reading) -> Self {
        let length_ticks = end.ticks - start.ticks;
        let length_ns = u128::from(end.ns.saturating_sub(start.ns));
        let ns_per_tick = ((length_ns << FRACTION_BITS) / u128::from(length_ticks)) as u64;
        Self { start_ticks: start.ticks, length_ticks, start_ns: start.ns, ns_per_tick }
    }
}

pub(super) struct Clock {
    kernel: KernelClock,
    /// At least two, with rising ticks.
    readings: Vec<Reading>,
}

#[cfg(target_arch = "x86_64")]
fn ticks() -> u64 {
    // SAFETY: files get jumps only on a CPU that has this instruction.
    unsafe { std::arch::x86_64::__rdtscp(&mut 0) }
}

#[cfg(not(target_arch = "x86_64"))]
fn ticks() -> u64 {
    0
}

impl Clock {
    pub(super) fn new() -> Self {
        let mut clock = Self { kernel: KernelClock::new(), readings: Vec::new() };
        clock.read();
        clock
    }

    /// The quickest of a few tries is the most exact.
    fn read(&mut self) {
        let attempt = |_| {
            let (before, ns, after) = (ticks(), self.kernel.now_ns(), ticks());
            (after.wrapping_sub(before), Reading { ticks: before.midpoint(after).max(1), ns })
        };
        let Some((_, reading)) = (0..4).map(attempt).min_by_key(|(width, _)| *width) else {
            return;
        };
        self.add(reading);
    }

    fn add(&mut self, reading: Reading) {
        // The counter can start again after the machine has been suspended.
        if self.readings.last().is_none_or(|last| last.ticks >= reading.ticks) {
            self.readings = vec![Reading { ticks: reading.ticks - 1, ..reading }];
        }
        if self.readings.len() == MAX_READINGS {
            // A ring may still hold old hits, so old readings are thinned out and not dropped.
            let mut index = 0..;
            self.readings
                .retain(|_| index.next().is_some_and(|it| it % 2 == 0 || it > MAX_READINGS / 2));
        }
        self.readings.push(reading);
    }

    fn latest_ticks(&self) -> u64 {
        self.readings[self.readings.len() - 1].ticks
    }

    pub(super) fn keep_up(&mut self) {
        if ticks().wrapping_sub(self.latest_ticks()) > READING_INTERVAL_TICKS {
            self.read();
        }
    }

    /// `stretch` is that of the caller's last hit. Ticks that cannot be true become the nearest that can.
    #[inline]
    pub(super) fn ns_at(&mut self, ticks: &mut u64, stretch: &mut Stretch) -> u64 {
        if ticks.wrapping_sub(stretch.start_ticks) >= stretch.length_ticks {
            if *ticks >= self.latest_ticks() {
                self.read();
            }
            *stretch = self.stretch_around(ticks);
        }
        let elapsed = u128::from(*ticks - stretch.start_ticks) * u128::from(stretch.ns_per_tick);
        stretch.start_ns + (elapsed >> FRACTION_BITS) as u64
    }

    fn stretch_around(&self, ticks: &mut u64) -> Stretch {
        *ticks = (*ticks).clamp(self.readings[0].ticks, self.latest_ticks() - 1);
        let end = self.readings.partition_point(|reading| reading.ticks <= *ticks);
        Stretch::between(self.readings[end - 1], self.readings[end])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_hit_gets_the_rate_of_its_own_stretch_also_after_old_readings_are_thinned_out() {
        let mut clock = Clock { kernel: KernelClock::new(), readings: Vec::new() };
        let count = 3 * MAX_READINGS as u64;
        (1..=count).for_each(|step| clock.add(Reading { ticks: step * 1000, ns: step * 500 }));
        clock.add(Reading { ticks: (count + 1) * 1000, ns: count * 500 + 250 });
        let mut stretch = Stretch::default();
        let times = [5000, 900_500, count * 1000 + 400, 0]
            .map(|mut ticks| clock.ns_at(&mut ticks, &mut stretch));
        assert!(times[0].abs_diff(2500) <= 1 && times[1].abs_diff(450_250) <= 1, "{times:?}");
        assert_eq!(times[2..], [count * 500 + 100, 500]);
        assert!(clock.readings.len() <= MAX_READINGS);
    }
}
