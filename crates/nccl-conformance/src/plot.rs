//! Draws the timings as SVG: for each call a column, with its latency, its bus bandwidth and the ratio.

use crate::speed::Point;

const PANEL: (f64, f64) = (300.0, 200.0);
/// Left, top, right and bottom.
const MARGINS: [f64; 4] = [52.0, 24.0, 22.0, 26.0];
const COLOURS: [&str; 2] = ["#0072b2", "#d55e00"];
const LEGEND_HEIGHT: f64 = 44.0;

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text x='{x:.0}' y='{y:.0}' text-anchor='{anchor}'>{words}</text>\n")
}

/// `values` gives a point's figure on each curve. With `is_log`, the axis runs over whole powers of ten.
fn panel(title: &str, points: &[&Point], is_log: bool, values: impl Fn(&Point) -> Vec<f64>) -> String {
    let [left, top, right, bottom] = MARGINS;
    let scaled = |value: f64| if is_log { value.log10() } else { value };
    let all = || points.iter().flat_map(|point| values(point)).map(scaled);
    let (low, high) = (all().fold(f64::MAX, f64::min), all().fold(f64::MIN, f64::max));
    let reach = ((high - 1.0).max(1.0 - low) * 50.0).ceil().max(1.0) / 50.0;
    let (low, high) = if is_log { (low.floor(), high.floor() + 1.0) } else { (1.0 - reach, 1.0 + reach) };
    let sizes = || points.iter().map(|point| f64::from(point.bytes.ilog2()));
    let (first, last) = (sizes().fold(f64::MAX, f64::min), sizes().fold(f64::MIN, f64::max));
    let x = |point: &Point| {
        left + (f64::from(point.bytes.ilog2()) - first) / (last - first).max(1.0) * (PANEL.0 - left - right)
    };
    let y = |scaled: f64| PANEL.1 - bottom - (scaled - low) / (high - low) * (PANEL.1 - top - bottom);

    let mut svg = text(left, top - 9.0, "start", title);
    let steps = if is_log { (high - low) as u32 } else { 4 };
    for at in (0..=steps).map(|step| low + (high - low) * f64::from(step) / f64::from(steps)) {
        svg += &format!("<path d='M{left} {:.1}H{}' stroke='#ddd'/>", y(at), PANEL.0 - right);
        let label = if is_log {
            format!("{:.*}", (-at).max(0.0) as usize, 10f64.powf(at))
        } else {
            format!("{at:.2}")
        };
        svg += &text(left - 6.0, y(at) + 4.0, "end", &label);
    }
    svg.extend(
        points
            .iter()
            .filter(|point| !point.windows)
            .map(|point| text(x(point), PANEL.1 - 10.0, "middle", &point.size().replace(' ', ""))),
    );
    for (windows, curve) in [false, true]
        .into_iter()
        .flat_map(|windows| (0..values(points[0]).len()).map(move |curve| (windows, curve)))
    {
        let on_it = points.iter().filter(|point| point.windows == windows);
        let corners: String =
            on_it.map(|point| format!("{:.1},{:.1} ", x(point), y(scaled(values(point)[curve])))).collect();
        let (colour, width) =
            if is_log { (COLOURS[curve], 3 - 3 * curve / 2) } else { (["#000", "#aaa", "#aaa"][curve], 1) };
        let dashes = if windows { "5 3" } else { "none" };
        svg += &format!(
            "<polyline points='{corners}' fill='none' stroke='{colour}' stroke-width='{width}' stroke-dasharray='{dashes}'/>\n"
        );
    }
    svg
}

/// `names` are those of the library and of the one that it is compared with.
pub fn svg(points: &[Point], names: [&str; 2]) -> String {
    let calls: std::collections::BTreeSet<_> = points.iter().map(|point| &point.call).collect();
    let (width, height) = (PANEL.0 * calls.len().max(2) as f64, PANEL.1 * 3.0 + LEGEND_HEIGHT);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' font-family='sans-serif' font-size='11'>\n\
         <rect width='100%' height='100%' fill='#fff'/>\n"
    );
    for (side, name) in names.iter().enumerate() {
        svg += &format!(
            "<g fill='{}'>{}</g>",
            COLOURS[side],
            text(MARGINS[0], 15.0 + 14.0 * side as f64, "start", name)
        );
    }
    svg += &text(width - MARGINS[2], 15.0, "end", "dashed: on registered windows; grey: the interval");
    for (column, call) in calls.into_iter().enumerate() {
        let own: Vec<_> = points.iter().filter(|point| point.call == *call).collect();
        let panels = [
            panel(&format!("{call}: microseconds"), &own, true, |point| point.microseconds.into()),
            panel("bus bandwidth, GB/s", &own, true, |point| point.bus_bandwidth.into()),
            panel("ratio of times", &own, false, |point| {
                vec![point.ratio, point.interval[0], point.interval[1]]
            }),
        ];
        for (row, panel) in panels.iter().enumerate() {
            let (x, y) = (column as f64 * PANEL.0, LEGEND_HEIGHT + row as f64 * PANEL.1);
            svg += &format!("<g transform='translate({x} {y})'>\n{panel}</g>\n");
        }
    }
    svg + "</svg>\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_curve_stays_in_its_panel_and_names_stay_text() {
        let point = |bytes: usize| crate::speed::tests::point(bytes, &[bytes as f64 / 900.0; 6]);
        let svg = svg(&[point(256), point(4096)], ["a<b", "c&d"]);
        assert!(svg.contains(">a&lt;b<") && svg.contains(">c&amp;d<") && svg.contains(">4KiB<"));
        let curves: Vec<_> = svg
            .split("points='")
            .skip(1)
            .map(|rest| rest.split('\'').next().unwrap())
            .filter(|curve| !curve.is_empty())
            .collect();
        assert_eq!(curves.len(), 7);
        for (x, y) in curves
            .iter()
            .flat_map(|curve| curve.split_whitespace())
            .filter_map(|corner| corner.split_once(','))
        {
            assert!(
                (0.0..PANEL.0).contains(&x.parse().unwrap()) && (0.0..PANEL.1).contains(&y.parse().unwrap())
            );
        }
    }
}
