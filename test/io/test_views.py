"""The report and the Rerun recording."""

import re
from collections import Counter
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from helpers import cli, write_video
from staging import Stage, Thing, pose_at

from ctx_perception.io.export import markers
from ctx_perception.io.export.report import Report
from ctx_perception.io.recordings.folders import write_frame

LABEL = '<script>alert(1)</script>'


@pytest.fixture(scope='module')
def results():
    """A box and a pane are seen, then a bare wall, and then they are seen again."""
    things = [
        Thing(LABEL, (2, 0.4, 0.9), (0.3, 0.3, 0.3)),
        Thing('pane', (2.5, -0.6, 1), (0.02, 0.8, 2)),
    ]
    stage = Stage()
    turns = [0] * 15 + [*range(0, 120, 8), *range(120, 0, -8)] + [0] * 15
    return [replace(stage.show(things, pose_at(yaw=turn)), scene=None) for turn in turns]


def test_rviz_shows_a_remembered_pane_as_a_sheet_of_its_size(results):
    [pane] = results[-1].world.find('pane')
    shown = markers.of_world(results[-1].frame, results[-1].world)['markers']
    [sheet] = (marker for marker in shown if marker.get('ns') == 'panes')
    assert [sheet['scale'][axis] for axis in 'xyz'] == pytest.approx(pane.box_3d.size)


def page(results):
    report = Report(LABEL)
    for result in results:
        report.add(result)
    return report.page(LABEL)


def test_the_report_maps_each_object_and_leads_from_when_it_was_seen_to_a_frame(results):
    text, things = page(results), results[-1].world.objects
    assert text.index('<svg ') < text.index('<table>') < text.index('<figure')
    assert re.findall(r'<polygon class="(\w+)"', text).count('glass') == 1
    assert len(things) == 2
    for thing in things:
        row = re.search(f'<tr id="object-{thing.id}">(.*?)</div>', text)[1]
        assert '{:.2f}, {:.2f}, {:.2f}'.format(*thing.box_3d.centre) in row
        first, again = map(int, re.findall(r'href="#frame-(\d+)"', row))
        assert first < 15 and again >= 38
    assert set(re.findall(r'href="#(.*?)"', text)) <= set(re.findall(r' id="(.*?)"', text))


@pytest.mark.parametrize('stamps', [True, False], ids=['video', 'stills'])
def test_a_report_of_a_video_comes_with_its_map_and_either_resumes(stamps, frames, warm, tmp_path):
    small = frames[0].resized(160, 120)
    write_video(tmp_path / 'in', [small]) if stamps else write_frame(tmp_path / 'in', small)
    command = 'run', tmp_path / 'in', '--out', tmp_path / 'out', '--report'
    assert cli(*command).returncode == 0
    assert 'complete already' in cli(*command, '--resume').stderr
    assert (plan := tmp_path / 'out' / 'map.svg').exists() == stamps
    if stamps:
        assert ElementTree.parse(plan).getroot().tag == '{http://www.w3.org/2000/svg}svg'
        assert plan.read_text() in plan.with_name('report.html').read_text()


def test_names_stay_text_in_the_report(results):
    text = page(results[:15])
    assert '<script' not in text
    assert '<h1>&lt;script&gt;' in text


def test_a_report_of_stills_counts_classes(results):
    shown = results[:2] + results[29:31]
    text = page([replace(r, frame=replace(r.frame, stamp=None), world=None) for r in shown])
    assert '<svg' not in text
    assert '&lt;/script&gt;<td>2<td>1<td>no. 1, no. 2<' in text


def test_a_rerun_recording_holds_every_frame(frames, warm, tmp_path):
    chunks = pytest.importorskip('rerun.chunk')
    write_video(tmp_path / 'in', [replace(frames[0], stamp=frame.stamp) for frame in frames])
    outcome = cli('run', tmp_path / 'in', '--out', tmp_path / 'out', '--rerun')
    assert outcome.returncode == 0, outcome.stderr
    rows = Counter()
    for chunk in chunks.RrdReader(tmp_path / 'out' / 'results.rrd').stream():
        rows[str(chunk.entity_path).removeprefix('/world/')] += chunk.num_rows
    parts = 'picture/colour', 'picture/masks', 'sensor/depth', 'inpainted/depth', 'found/supports'
    each = ['camera', 'objects', *(f'camera/{part}' for part in parts)]
    assert {name: rows[name] for name in each} == dict.fromkeys(each, len(frames))
    assert rows['path'] == 1


def test_view_says_how_to_get_a_recording_that_results_lack(tmp_path):
    pytest.importorskip('rerun')
    (tmp_path / 'run.json').write_text('{}')
    assert 'write it with `run --rerun`' in cli('view', tmp_path).stderr
