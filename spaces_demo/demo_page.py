"""The demo's page."""

import tempfile
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

import gradio as gr
from demo_job import MUTED, OTHER, OWN, Job, Outcome

from modeling_dgcm.errors import InputError
from modeling_dgcm.outputs.palette import PALETTE
from modeling_dgcm.starter import EXAMPLE_VIDEO
from modeling_dgcm.streaming import Segmenter

KEEP_MINUTES = 30
QUEUE_LENGTH = 16
CSS = """
.gradio-container { width: 100%; max-width: 1280px !important; margin: auto; }
.gradio-container .html-container { padding: 0; }
#video video, #overlay video { max-height: 60vh; }
.lanes { display: grid; grid-template-columns: fit-content(30%) 1fr; gap: 6px 12px; align-items: center; }
.lanes > span { overflow-wrap: anywhere; }
.lane { position: relative; height: 20px; border-radius: 4px; background: var(--border-color-primary); }
.lane > i { position: absolute; height: 100%; border-radius: 4px; }
.axis { display: flex; justify-content: space-between; font-size: var(--text-sm); }
"""


def timeline(outcome: Outcome, segmenter: Segmenter) -> str:
    """HTML: what was found, and a lane for each label with a bar wherever it sounds."""
    ids = {name: label for label, name in segmenter.id2label.items()}
    rows = ""
    for name, spans in outcome.result.sounding.items():
        colour = PALETTE[ids[name]].tobytes().hex()
        bars = "".join(
            f'<i title="{start:.1f} to {end:.1f} s" style="background: #{colour}; '
            f'left: {start / outcome.seconds:.2%}; width: {(end - start) / outcome.seconds:.2%}"></i>'
            for start, end in spans
        )
        rows += f'<span>{escape(name)}</span><div class="lane">{bars}</div>'
    ticks = "".join(f"<span>{outcome.seconds * part:.1f} s</span>" for part in (0, 0.5, 1))
    lanes = f'<div class="lanes">{rows}<span></span><div class="axis">{ticks}</div></div>' if rows else ""
    return f"<p>{escape(outcome.result.describe(segmenter.classes))}</p>{lanes}"


def build(job: Job, max_upload_mb: int) -> gr.Blocks:
    tracker = gr.Progress()  # Gradio swaps in the visitor's own

    def respond(video: str | None, choice: str, other: str | None, progress: Any = tracker) -> Iterator[tuple]:
        # A generator, so that the folder outlives Gradio's copying of the files and is then removed.
        with tempfile.TemporaryDirectory(prefix="dgcm-job-") as scratch:
            try:
                outcome = job.run(video, choice, other, Path(scratch), progress)
            except InputError as error:
                raise gr.Error(escape(str(error)), title="That did not work", print_exception=False) from None
            depth = gr.update(value=outcome.depth, visible=outcome.depth is not None)
            downloads = gr.update(value=outcome.downloads, visible=True)
            yield outcome.downloads[0], timeline(outcome, job.segmenter), depth, downloads

    with gr.Blocks(title="DGCM-AVS", analytics_enabled=False, delete_cache=(60, KEEP_MINUTES * 60)) as page:
        gr.HTML(
            "<h1>What makes the sound?</h1>"
            "<p>DGCM-AVS masks the objects in a video that make its sound. Swap or mute the sound, and the masks "
            f"change.</p><p><b>This model knows:</b> {escape(', '.join(job.segmenter.classes))}.</p>",
            padding=False,
        )
        with gr.Row():
            with gr.Column(min_width=300):
                as_recorded = gr.WebcamOptions(mirror=False, constraints={"video": {"width": 640, "height": 480}})
                video = gr.Video(label="Video", include_audio=True, webcam_options=as_recorded, elem_id="video")
                choice = gr.Radio([OWN, MUTED, OTHER], value=OWN, label="Sound")
                other = gr.Audio(label=OTHER, type="filepath", editable=False, visible=False, elem_id="other")
                button = gr.Button("Find what sounds", variant="primary")
                examples = gr.Examples([str(EXAMPLE_VIDEO)], video, cache_examples=False, elem_id="examples")
            with gr.Column(min_width=300):
                overlay = gr.Video(label="What sounds", interactive=False, autoplay=True, elem_id="overlay")
                lanes = gr.HTML(elem_id="timeline", padding=False)
                depth = gr.Image(
                    label="Depth half-way (bright is near)",
                    interactive=False,
                    visible=False,
                    buttons=["download"],
                    elem_id="depth",
                )
                files = gr.File(label="Downloads", interactive=False, visible=False, elem_id="downloads")
        outputs = [overlay, lanes, depth, files]

        def clear() -> tuple:
            return None, "", gr.update(value=None, visible=False), gr.update(value=None, visible=False)

        # Cleared first, so that an old result never stands beside a new video or an error.
        starts = [button.click, examples.load_input_event.then]
        for start, name in zip(starts, ("segment", "segment_example"), strict=True):
            start(clear, None, outputs, queue=False, api_visibility="private").then(
                respond,
                [video, choice, other],
                outputs,
                api_name=name,
                concurrency_id="model",
                show_progress_on=overlay,
            )
        choice.change(lambda value: gr.update(visible=value == OTHER), choice, other, api_visibility="private")
        gr.Markdown(
            f"Up to {job.max_seconds:g} seconds and {max_upload_mb} MB. "
            f"Your files are shown to no one else, and are deleted after {KEEP_MINUTES} minutes."
        )
    return page.queue(max_size=QUEUE_LENGTH)


def serve(job: Job, max_upload_mb: int, port: int | None) -> gr.Blocks:
    """Start serving, on loopback unless the host sets GRADIO_SERVER_NAME, as Spaces do."""
    page = build(job, max_upload_mb)
    page.launch(
        server_port=port,
        max_file_size=f"{max_upload_mb}mb",
        css=CSS,
        share=False,
        ssr_mode=False,
        enable_monitoring=False,
        footer_links=["gradio"],
        prevent_thread_lock=True,
    )
    return page
