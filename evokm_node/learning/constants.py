"""The numbers that several parts of the learner share. Seconds are those of the rows' stamps."""

import math

FALSE_ALARM = 7 * 86400.0  # seconds of healthy motion for one false alarm
CORRELATION = 0.5  # errors stay alike for about as long as an arm takes to go somewhere else
EVIDENCE = math.log(FALSE_ALARM / CORRELATION)  # nats. Every threshold follows from it (Wald).
MARGIN = EVIDENCE / 3  # nats by which one explanation must beat another to replace it
NORMAL = 3.0  # standard deviations: a residual within this is no evidence of anything
BRIEF = 0.05  # seconds; nothing mechanical is as short, so such an error is a spike
CALM = 0.3  # seconds of normal residuals that end an error; less is a mere change of its sign
LAG = 10.0  # seconds for which a verdict stays provisional
MEMORY = 30.0  # seconds that the noise's size follows, and that are searched for a slow change

USUAL_INTERVAL = 0.02  # of rows without stamps, and the least between those of a full archive
LONGEST_INTERVAL = 1.0  # a pause between two rows says nothing about what happened in it
STEP = 50  # rows handled at once, so that predictions are answered in between
MIN_ROWS = 10  # for any fit
FIRST_ROWS, FIRST_POSES = 50, 20  # of a stream and of separate poses, for the first model
FLICKER = 0.01  # of a channel's range: the most that a frozen reading trembles
