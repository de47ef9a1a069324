"""Which rows to trust, and honest scores.

splits        which rows are held out
gaps          which gaps a median cannot fill
outliers      which errors are gross
suspects      which rows the search sees, and which of the others return
predictive    the distribution of a new row's target
scores        how good the forecasts are
baseline      whether they beat a constant
status        whether an equation is a law
"""
