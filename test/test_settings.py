import pytest

from ctx_perception.cli.options import settings_from
from ctx_perception.errors import InputError
from ctx_perception.io.parameters import read_parameters
from ctx_perception.settings import Settings


@pytest.mark.parametrize(
    'text',
    [
        'detection:\n  min_score: 0.7\n  model: modèle.onnx\n',
        '\ufeff# réglages\r\ndetection.min_score: 0.7\r\ndetection.model: modèle.onnx\r\n',
        '/robot:\n  detector:\n    ros__parameters:\n      use_sim_time: true\n'
        '      autostart: true\n      detection: {min_score: 7e-1, model: modèle.onnx}\n',
        'detection:\n  min_score: 0.7\nglass:\n  model:\nscene:\n'
        'detection:\n  model: modèle.onnx\n',
        'detection: {min_score: 0.1, model: modèle.onnx}\ndetection: {min_score: 0.7}\n',
        'a: &a {ros__parameters: {detection: {min_score: 0.7}}}\n'
        'b: {<<: *a, ros__parameters.detection.model: modèle.onnx}\n',
    ],
)
def test_files_as_people_save_them(text, tmp_path):
    (tmp_path / 'réglages.yaml').write_bytes(text.encode())
    detection = Settings().with_file(tmp_path / 'réglages.yaml').detection
    assert (detection.min_score, detection.model) == (0.7, 'modèle.onnx')


@pytest.mark.parametrize(
    ('text', 'complaint'),
    [
        (
            'detection: {min_scor: 0.5}',
            'no setting detection.min_scor; the nearest is detection.min_score',
        ),
        ('depth_unit: 0.001', 'the nearest is camera.depth_unit'),
        ('detection: {min_score: 50}', 'detection.min_score cannot be 50'),
        ('detection.min_score: 0,5', "cannot be '0,5'"),
        ('depth: {method: cardbord}', "'cardboard'"),
        ('a: [1', 'not YAML'),
        ('detection.min_score: yes', 'min_score cannot be True'),
        ('camera.depth_fov: [-5, 400]', 'depth_fov cannot be -5'),
        ('camera.depth_fov: [70, 400]', 'depth_fov cannot be 400'),
        (
            'a0: &a0 {x: 1}\n'
            + ''.join(f'a{i + 1}: &a{i + 1} {{x: *a{i}, y: *a{i}}}\n' for i in range(40)),
            'more than 10000 values',
        ),
        ('camera.roll: 30', 'multiple of 90'),
        ('just words', 'expected names with values'),
        (
            'a: {ros__parameters: {threads: 1}}\nb: {ros__parameters: {threads: 2}}',
            'threads is both 1 and 2',
        ),
    ],
)
def test_a_mistake_is_named(text, complaint, tmp_path):
    (tmp_path / 'a.yaml').write_text(text)
    with pytest.raises(InputError, match=complaint):
        Settings().with_file(tmp_path / 'a.yaml')


def test_flags_beat_assignments_which_beat_the_preset():
    assignments = ['threads=3', 'camera.depth_fov=[75, 65]', 'topics.rgb=a']
    settings = settings_from('azure', None, assignments, {'topics.rgb': 'b', 'threads': None})
    assert (settings.threads, settings.camera.depth_fov, settings.topics.rgb) == (3, (75, 65), 'b')
    assert settings.topics.depth == 'depth_to_rgb/image_raw'


@pytest.mark.parametrize('text', ['30,5', '[30, 5]', '(30, 5)'])
def test_a_list_as_people_type_it(text):
    assert settings_from(None, None, [f'scene.attitude={text}'], {}).scene.attitude == (30, 5)


def test_a_choice_may_be_typed_in_any_case():
    assert (
        Settings().updated({'topics.reliability': 'Best Effort'}).topics.reliability
        == 'best_effort'
    )


def test_a_model_may_be_a_path(tmp_path):
    assert Settings().updated({'glass.model': tmp_path}).glass.model == str(tmp_path)


def test_no_break_spaces_in_indents_and_after_colons_are_spaces(tmp_path):
    (file := tmp_path / 'pasted.yaml').write_text(
        'world:\n\xa0 file:\xa0a\xa0b\n', encoding='utf-8'
    )
    assert read_parameters(file) == {'world.file': 'a\xa0b'}
